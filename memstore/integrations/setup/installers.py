"""The coding agents that can be set up."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from memstore.integrations.setup import claude_code, codex
from memstore.integrations.setup.installation import Edit, Finding, Installation
from memstore.model.checks import check_choice


class Installer(Protocol):
    """The module that knows one host's settings."""

    NAME: str

    def edits(self, installation: Installation) -> Iterator[Edit]:
        """Each part of the installation, as it is and as it should be."""

    def after_edits(self, installation: Installation) -> None: ...

    def obstacles(self, installation: Installation, project: Path) -> Iterator[Finding]:
        """What keeps the host from using an installation, and only the user can change."""


INSTALLERS: dict[str, Installer] = {claude_code.NAME: claude_code, codex.NAME: codex}


def installer_for(name: str) -> Installer:
    return INSTALLERS[check_choice(name, "the host", INSTALLERS)]

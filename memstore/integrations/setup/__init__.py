"""Setting a coding agent up to use a store, and checking that it is."""

from memstore.integrations.setup import claude_code, codex
from memstore.integrations.setup.installation import Installer
from memstore.model.checks import check_choice

INSTALLERS: dict[str, Installer] = {claude_code.NAME: claude_code, codex.NAME: codex}


def installer_for(name: str) -> Installer:
    return INSTALLERS[check_choice(name, "the host", INSTALLERS)]

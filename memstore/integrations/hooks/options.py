"""The hook's command line. A host waits for it, so there is no time to import a parser."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memstore.errors import InvalidInput
from memstore.integrations.hooks.project import folder_of

# What follows the interpreter. -P keeps the project's own modules from standing in for those that memstore imports.
ENTRY = ("-P", "-m", "memstore")
# The events that have something to log.
CAPTURED = ("UserPromptSubmit", "Stop", "SubagentStop", "PostToolUse", "PostToolUseFailure")
BACKGROUND = "--background"  # the host does not wait for this hook


class HookOptions(NamedTuple):
    carry: bool = False
    redact: bool = False
    store: Path | None = None

    def spelled(self) -> list[str]:
        flags = [flag for flag, is_on in (("--carry", self.carry), ("--redact", self.redact)) if is_on]
        return [*flags, "--store", str(self.store)] if self.store else flags


def read_options(words: Sequence[str]) -> HookOptions:
    arguments, store, flags = list(words), None, set()
    while arguments:
        option, _, value = arguments.pop(0).partition("=")
        if option == "--store" and (value or arguments):
            store = folder_of(value or arguments.pop(0))
        elif option in ("--carry", "--redact", BACKGROUND):
            flags.add(option)
        else:
            raise InvalidInput(
                f"the hook's options are --store PATH, --carry, --redact and {BACKGROUND}, not {option!r}"
            )
    return HookOptions("--carry" in flags, "--redact" in flags, store)

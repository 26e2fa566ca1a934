"""Telling the text that hosts write in the user role from what a person wrote."""

import re

# An event's origin, where the user role is no person's.
MACHINE = "machine"
AGENT = "agent"  # a parent agent, which sets its sub-agent's task but does not speak for the user

_OPENING = re.compile(
    r"\s*(?:<(?:system-reminder|command-name|command-message|local-command-\w+|task-notification|environment_context"
    r"|subagent_notification|turn_aborted|ide_\w+|bash-\w+|returncode|user_instructions|user_shell_command|user_action"
    r"|skill|[\w-]+-hook|hook_prompt|teammate-message)[> ]"
    r"|\[Request interrupted|This session is being continued from|Another language model started to solve"
    r"|Caveat: The messages below were generated|Stop hook feedback:|# AGENTS\.md|\[memstore\b)"
)


def is_machine_text(text: str) -> bool:
    return bool(_OPENING.match(text))

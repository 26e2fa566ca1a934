"""Which words are the user's: a prompt, feedback on a rejected call, an answer through a tool, an approved plan."""

import json
import re
from typing import NamedTuple

from memstore.model.authorship import AGENT, MACHINE, is_machine_text, without_asides
from memstore.model.calls import Pair
from memstore.model.records import Event
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.actions import strings_in, words_of_name

GO_ON = frozenset(
    """
    a ahead alright and carry continue cool do done fine go going good great is it just keep let's
    for lets lgtm looks me next nice now ok okay on perfect please proceed resume right so sounds sure
    thank thanks that then this to until with y yeah yep yes you yup weiter ja bitte danke gut oui
    merci continuez vas-y sí si sigue continúa vale gracias sim да дальше продолжай хорошо спасибо
    继续 继续吧 请继续 好 好的 是 是的 可以 谢谢 はい 続けて 続けてください 계속 네
    """.split()
)
# Claude Code's wording, in a session and in a sub-agent.
_REJECTION = re.compile(
    r"(?:The user doesn't want to proceed with this tool use|Permission for this tool use was denied)\. "
    r"The tool use was rejected \(eg\. if it was a file edit, the new_string was NOT written to the file\)\. "
    r"(?:To tell you how to proceed, the|The) user said:\s*"
)
_AFTER_FEEDBACK = "\n\nNote: The user's next message"
_APPROVAL, _PLAN_HEADING = "User has approved your plan.", re.compile(r"^## Approved Plan.*\n", re.MULTILINE)
# The host writes all that these tools return, so a log that has lost its error flags can still be trusted.
_HOST_WORDED = frozenset({"Edit", "MultiEdit", "Write", "NotebookEdit", "ExitPlanMode", "EnterPlanMode"})
# These return what a command, a file or a page says, which can imitate a rejection but not its error flag.
_RELAYING = frozenset({"Bash", "PowerShell", "Read", "Grep", "Glob", "WebFetch", "WebSearch", "Task", "Agent", "Skill"})
_ASKING = re.compile(r"ask (?:the )?(?:user|human)(?: \w+)?|ask followup question|request user input|human")
_UNCHANGED = re.compile(r"(?i)unchanged since (?:\w+ )?(?:last|previous) read")
_ANSWERED = re.compile(r"(?s)[^\n\"]{0,60}answered[^\n\"]{0,40}: (\".*\")")


class Reply(NamedTuple):
    """The user's words inside a tool's result."""

    text: str
    is_plan: bool = False
    is_refusal: bool = False  # the call was never made


def is_from_user(event: Event) -> bool:
    """Whether a person wrote this, and not a host that uses the user role for its own text."""
    return event.role == "user" and event.origin not in (MACHINE, AGENT) and not is_machine_text(event.parsed.own_words)


def name_of(event: Event) -> str:
    """The name that the message gives its speaker, such that it cannot end the label that it stands in."""
    return one_line(readable(event.parsed.name or "").replace(":", " "), 40)


def only_says_go_on(text: str) -> bool:
    """Whether a message, such as "ok, continue", leaves the task as it was."""
    if len(text) > 60:
        return False
    words = re.findall(r"[\w'-]+", text.lower().replace("’", "'"))
    return all(word in GO_ON for word in words) or (len(words) == 1 and len(words[0]) == 1 and text.isascii())


def is_request(event: Event) -> bool:
    return (is_from_user(event) or event.origin == AGENT) and not only_says_go_on(event.parsed.own_words)


def says_unchanged(output: str) -> bool:
    """Whether a host has answered a read by pointing to its earlier answer."""
    return len(output) < 400 and "unchanged" in output and bool(_UNCHANGED.search(output))


def reply_in(pair: Pair) -> Reply | None:
    """Any tool can print that the user said something, so both the tool and the wording must be the host's own."""
    if pair.answer is None or pair.result is None:
        return None
    tool, text = pair.call.tool, pair.result.text
    asks = bool(_ASKING.fullmatch(" ".join(words_of_name(tool))))
    if rejection := _REJECTION.match(text):
        if asks or tool in _HOST_WORDED or (tool in _RELAYING and _is_flagged(pair.answer, pair.result.id)):
            return Reply(without_asides(text[rejection.end() :]).partition(_AFTER_FEEDBACK)[0], is_refusal=True)
    elif tool == "ExitPlanMode" and text.startswith(_APPROVAL):
        heading = _PLAN_HEADING.search(text)
        return Reply(without_asides(text[heading.end() :]) if heading else "", is_plan=True)
    elif asks and not _is_flagged(pair.answer, pair.result.id):
        return Reply(_answers(without_asides(text)))
    return None


def _is_flagged(answer: Event, call_id: str) -> bool:
    """Whether the host itself marked the result as an error."""
    return bool(answer.error_flag) or any(result.is_error for result in answer.parsed.results if result.id == call_id)


def _answers(text: str) -> str:
    if listed := _ANSWERED.match(text):
        return listed[1]
    try:
        return well_formed("\n\n".join(strings_in(json.loads(text)))) or text
    except (ValueError, RecursionError):
        return text

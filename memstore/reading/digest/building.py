"""Building a digest from events."""

import re
import zlib
from collections.abc import Iterable, Sequence

from memstore.model.calls import Pair
from memstore.model.outcomes import failure_line, still_running
from memstore.model.records import Event
from memstore.model.text import one_line, readable, well_formed
from memstore.reading.actions import Action
from memstore.reading.authors import reply_in
from memstore.reading.digest.digest import Digest, merge
from memstore.reading.digest.work import Command, FileUse
from memstore.reading.ledger import Deed
from memstore.reading.requests import followed_by
from memstore.reading.steps import Step

_COULD_NOT_LOOK = re.compile(r"(?i)no such|denied|not permitted|command not found|timed out|(?:invalid|unknown) option")
# How git reports the branch: in a status, after a switch, and after a commit.
_BRANCH = re.compile(
    r"^(?:On branch (\S+)|Switched to (?:a new )?branch '(\S+)'|\[(\S+) [0-9a-f]{7,12}\] )", re.MULTILINE
)
_SWITCH = re.compile(r"\bgit (?:switch|checkout(?! (?:\S+ )?--? )|branch -[mM]|clone)")


def digest_of(events: Sequence[Event], steps: Iterable[Step]) -> Digest:
    """All that the events hold. `steps` are those events, read."""
    digest = Digest(len(events), sum(event.tokens for event in events), events[-1].number if events else 0)
    for step in steps:
        digest.passages += step.passages
        digest.deeds += step.deeds
        digest.turns = followed_by(digest.turns, step.turns)
        digest.closing = step.closing
        for todos in step.todos:
            digest.todos = digest.todos.then(todos)
        for event in step.group.events:
            _add_event(digest, event)
        for result in step.group.orphans:
            _add_seen(digest, step.group.events[0], result.text, bool(result.is_error), f"result of call {result.id}: ")
        for pair, action, deed in zip(step.group.pairs, step.actions, step.deeds, strict=True):
            _add_call(digest, pair, action, deed)
    return digest


def _add_event(digest: Digest, event: Event) -> None:
    meta = event.meta or {}
    for place in ("folder", "branch"):
        if isinstance(meta.get(place), str):
            _set_place(digest, place, event, well_formed(meta[place]))
    if event.role == "system":
        digest.instructions[event.parsed.instructs] = event.position
    elif event.role == "observation":
        _add_seen(digest, event, event.text, event.is_error)
    elif event.role == "user":
        digest.last_user = event.position


def _set_place(digest: Digest, place: str, event: Event, name: str) -> None:
    merge(digest.places, {place: (event.position, one_line(name, 200))}, max)


def _set_branch(digest: Digest, caller: Event, action: Action, output: str) -> None:
    """The branch that git last reported. After a switch that it did not report, the branch is unknown."""
    if reported := _BRANCH.findall(output[:4000]):
        _set_place(digest, "branch", caller, "".join(reported[-1]))
    elif _SWITCH.search(action.identity):
        _set_place(digest, "branch", caller, "")


def _add_command(digest: Digest, identity: str, command: Command) -> None:
    merge(digest.commands, {f"{zlib.crc32(identity.encode(errors='replace')):x}": command}, Command.plus)


def _add_seen(digest: Digest, event: Event, text: str, failed: bool, prefix: str = "") -> None:
    label = one_line(prefix + readable(text[:4000]), 120)
    failure = (event.position, failure_line(text)) if failed else (0, "")
    _add_command(digest, label, Command("seen", label, 1, event.position, *failure))


def _add_call(digest: Digest, pair: Pair, action: Action, deed: Deed) -> None:
    failed, error = deed.failed, deed.outcome if deed.fields else ""
    caller, output = pair.caller, pair.result.text if pair.result else ""
    if failed and (reply := reply_in(pair)) and reply.is_refusal:
        return
    command = Command("test" if action.is_test else action.kind, action.label, 1, caller.position)
    if pair.answer and failed and not _found_nothing(action, output):
        command = command._replace(failed_at=pair.answer.position, error=error or failure_line(output))
    elif pair.answer and not failed and not still_running(output):
        command = command._replace(passed_at=pair.answer.position)
    _add_command(digest, action.identity, command)
    if action.folder and not failed:
        _set_place(digest, "folder", caller, action.folder)
    if action.kind == "run" and "git " in action.identity:
        _set_branch(digest, caller, action, output)
    # A command that fails may have written its files first; an edit that fails has not.
    changed = action.changed if action.kind == "run" or not failed else ()
    for paths, reads, changes in ((() if failed else action.read, 1, 0), (changed, 0, 1)):
        merge(digest.files, dict.fromkeys(paths, FileUse(reads, changes, caller.position, caller.number)), FileUse.plus)


def _found_nothing(action: Action, output: str) -> bool:
    """grep and its like exit with 1 when nothing matches."""
    return action.kind == "look" and not action.read and not _COULD_NOT_LOOK.search(output[:2000])

"""The state of the work: where it is done, what is open, what still fails, and the files that were changed."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable

from memstore.context.memory.allowance import Allowance
from memstore.model.text import one_line
from memstore.reading.digest import Command, Digest
from memstore.reading.passages import times

_LATELY = 25  # commands: after so many others, a failed one has most likely been got round
_NARROWS_NOTHING = re.compile(r"-[qvsx]+|env|\w+=\S*|\./\.\.\.|2>&1|\||head|tail|-\d+")
_LONG_FOLDER = 12  # characters


def state_lines(digest: Digest, cut: int, allowance: Allowance, scale: float = 1) -> list[str]:
    """Each part takes at most its share of the allowance, times `scale`."""
    lines = []
    with allowance.part(min(0.5, 0.4 * scale)) as part:
        lines += _todo_lines(digest, cut, part)
    with allowance.part(0.05 * scale) as part:
        lines += _place_lines(digest, part)
    with allowance.part(0.04 * scale, least=60, most=600) as part:
        lines += _failure_lines(digest, cut, part)
    with allowance.part(0.04 * scale, least=40, most=1500) as part:
        lines += _file_lines(digest, part)
    return lines


def _place_lines(digest: Digest, allowance: Allowance) -> list[str]:
    places = sorted(digest.places.items(), reverse=True)
    line = ", ".join(f"{place} {name} (e{at})" for place, (at, name) in places if name)
    return [f"Working in: {line}"] if line and allowance.take(f"Working in: {line}") else []


def _todo_lines(digest: Digest, cut: int, allowance: Allowance) -> list[str]:
    """All that are open, unless the recent events show them."""
    todos = digest.todos.open
    if all(todo.position > cut for todo in todos) and not digest.todos.tasks:
        return []
    lines = [f"- {todo.text}" + ("" if todo.status == "pending" else f" [{todo.status}]") for todo in todos]
    heading = f"Open in the agent's to-do list (last written at e{max((todo.position for todo in todos), default=0)})"
    shown = _listed(f"{heading}, the first {len(lines)} of {len(lines)}:", lines, allowance)[1:]
    count = f", the first {len(shown)} of {len(lines)}" if len(shown) < len(lines) else ""
    return [f"{heading}{count}:", *shown] if shown else []


def _failure_lines(digest: Digest, cut: int, allowance: Allowance) -> list[str]:
    passed = [one for one in digest.commands.values() if one.passed_at]
    lines = (_failure(one, passed) for one in standing_failures(digest, cut))
    return _listed("Failed, and not run again with success:", lines, allowance)


def standing_failures(digest: Digest, cut: float = math.inf) -> list[Command]:
    """Those up to a position that nothing since has mended, the newest first."""
    commands = sorted(digest.commands.values(), key=lambda one: one.failed_at)
    passed = [one for one in commands if one.passed_at]
    task = digest.task
    runs = sorted(one.position for one in commands if one.kind in ("run", "test"))
    lately = min(runs[-_LATELY:], default=0)
    standing = {one.error: one for one in commands if one.failed_at <= cut and _stands(one, passed, task, lately)}
    return sorted(standing.values(), key=lambda one: -one.failed_at)


def _stands(command: Command, passed: list[Command], task: int, lately: int) -> bool:
    """A test stands until it or a wider run passes.

    Other calls are seldom repeated exactly, so a like one that worked ends them.
    """
    if not command.is_failing or command.kind == "look":
        return False
    if command.kind == "test":
        later = (one for one in passed if one.kind == "test" and one.passed_at > command.failed_at)
        is_old = command.failed_at < task  # then any pass may have been of the same tests, spelled otherwise
        return not any(is_old or _selectors(one.label) <= _selectors(command.label) for one in later)
    if command.kind == "run" and command.position < lately:
        return False
    start = command.start
    return command.failed_at > task and not any(
        one.passed_at > command.failed_at and start in one.label for one in passed
    )


@functools.lru_cache(maxsize=1024)
def _selectors(test: str) -> frozenset[str]:
    """Each word narrows a run of tests, but for the flags that only change what it prints."""
    return frozenset(word for word in test.split() if not _NARROWS_NOTHING.fullmatch(word))


def _failure(command: Command, passed: list[Command]) -> str:
    error = f" → {one_line(command.error, 140)}" if command.error not in command.label else ""
    latest = max((one.passed_at for one in passed if one.kind == command.kind == "test"), default=0)
    since = f" (another test run passed at e{latest})" if latest > command.failed_at else ""
    return f"- e{command.failed_at} {one_line(command.label, 100)}{times(command.times)}{error}{since}"


def _file_lines(digest: Digest, allowance: Allowance) -> list[str]:
    """The changed files, the latest first. A long folder that most of them share is given once."""
    paths, root = _distinct_paths(tuple(path for path, use in digest.files.items() if use.changes))
    changed = sorted(paths, key=lambda path: -digest.files[path].position)
    heading = f"Files changed ({len(changed)}){f', with …/ for {root}' if root else ''}:"
    names = (f"…/{path.removeprefix(root)}" if root and path.startswith(root) else path for path in changed)
    listed = _listed(heading, names, allowance)[1:]
    return [f"{heading} {', '.join(listed)}"] if listed else []


def shared_folder_in(text: str) -> str:
    """The folder that the list of changed files gave once."""
    return next(iter(re.findall(r"^Files changed \(\d+\), with …/ for (.+?/): ", text, re.MULTILINE)), "")


@functools.lru_cache(maxsize=64)
def _distinct_paths(paths: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Without the relative ones that end an absolute one; and the long folder that most share, if there is one."""
    splits = [(path, at + 1) for path in paths if path[:1] == "/" for at, char in enumerate(path) if char == "/"]
    folders, ends = Counter(path[:at] for path, at in splits), {path[at:] for path, at in splits}
    folder = max(folders, key=lambda one: (folders[one] - 1) * len(one), default="")
    distinct = tuple(path for path in paths if path.removeprefix("./") not in ends)
    return distinct, folder if len(folder) > _LONG_FOLDER and folders[folder] > 2 else ""


def _listed(heading: str, lines: Iterable[str], allowance: Allowance) -> list[str]:
    shown: list[str] = []
    for line in itertools.takewhile(lambda line: allowance.take("" if shown else heading, line), lines):
        shown.append(line)
    return [heading, *shown] if shown else []

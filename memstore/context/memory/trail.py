"""The trail: what failed, what happened to each file and command, and the names that go with them."""

import string
from collections import Counter
from collections.abc import Collection, Iterator

from memstore.compactors.digest import Digest, FileUse, Name, faded
from memstore.compactors.wording import describe_run, describe_use
from memstore.context.memory.allowance import Allowance
from memstore.model.names import names_in
from memstore.model.text import one_line

_CHANGED_WEIGHT, _READ_WEIGHT = 24.0, 6.0
_FILES_SHARE = 0.45
_FILES = "## Files, with the names used in them"
_ELSEWHERE = "elsewhere"


def render_plan(digest: Digest, cut: int, allowance: Allowance) -> list[str]:
    steps = digest.steps_left
    line = (
        f"## Left in the agent's to-do list (e{steps.position}): {steps.text}"
        if steps and steps.position <= cut
        else ""
    )
    return [line] if line and allowance.take(line) else []


def render_commands(digest: Digest, cut: int, allowance: Allowance) -> list[str]:
    """Failures with what became of them, then the commands that were run most."""
    runs = [run for run in digest.runs.values() if (run.failed_at or run.position) <= cut or run.times > 2]
    failed = sorted(
        (run for run in runs if run.failed_at), key=lambda run: (run.kind in ("test", "run"), run.failed_at)
    )
    others = sorted(
        (
            run
            for run in runs
            if not run.failed_at and (run.kind == "test" or (run.times > 1 and run.kind in ("run", "seen")))
        ),
        key=lambda run: (run.times > 1, run.position),
    )
    chosen, errors, misses = list[tuple[int, str]](), set[str](), 0
    while (failed or others) and misses < 3:
        run = (others if others and (not failed or len(chosen) % 3 == 2) else failed).pop()
        if run.error and run.error in errors:
            continue
        line = f"- {describe_run(run._replace(label=one_line(run.label, 90), error=one_line(run.error, 120)))}"
        if allowance.take("" if chosen else "## Commands and failures", line):
            chosen.append((max(run.failed_at, run.position), line))
            errors.add(run.error)
        else:
            misses += 1
    return ["## Commands and failures"] * bool(chosen) + [line for _, line in sorted(chosen)]


def render_trail(digest: Digest, visible: str, allowance: Allowance) -> list[str]:
    """Files, each with its names, then the other names by the tool that used them. Names in `visible` are skipped."""
    aliases = _aliases(digest.files)
    files: dict[str, FileUse] = {}
    for path, use in digest.files.items():
        path = aliases.get(path, path)
        files[path] = files[path] + use if path in files else use
    root = _root(files)
    file_heading = f"{_FILES}{f' (…/ is {root})' if root else ''}"
    lines = _file_lines(files, root, file_heading, digest.number, allowance)
    if not any(line.startswith("- …/") for line in lines.values()):
        file_heading = _FILES
    known = _with_parts(
        names_in(visible, everywhere=True) + names_in("\n".join([file_heading * bool(lines), *lines.values()]))
    )
    homes: dict[str, list[str]] = {}
    allowance.spend(min(allowance.left, 8))
    for word, name in _by_worth(digest):
        if allowance.left < 4:
            break
        if word in known or _is_noise(word, name):
            continue
        home = aliases.get(name.home, name.home)
        home = home if home in lines else f"with {home[1:]}" if home.startswith("$") else _ELSEWHERE
        if allowance.spend(
            allowance.count(f" {word}") + (0 if home in homes else 1 if home in lines else allowance.cost(home) + 2)
        ):
            homes.setdefault(home, []).append(word)
            known.update(word.split("."))
    written = [file_heading] * bool(lines)
    written += [lines[path] + (f": {' '.join(homes.pop(path))}" if path in homes else "") for path in sorted(lines)]
    written += ["## Other names, by where they were used"] * bool(homes)
    return written + [f"- {home}: {' '.join(homes[home])}" for home in sorted(homes, reverse=True)]


def _by_worth(digest: Digest) -> Iterator[tuple[str, Name]]:
    weights = {name: faded(name, digest.number) for name in set(digest.names.values())}
    ranked = sorted([(-weights[name] / (8 + len(word)), word) for word, name in digest.names.items()])
    return ((word, digest.names[word]) for _, word in ranked)


def _is_noise(word: str, name: Name) -> bool:
    """A hash seen once in output is mostly a tool's own bookkeeping, and a hyphenated word in prose is just a word."""
    if not name.home and "-" in word:
        return word.replace("-", "").isalpha()
    return name.weight <= 1 and not word.strip(string.hexdigits)


def _file_lines(files: dict[str, FileUse], root: str, heading: str, now: int, allowance: Allowance) -> dict[str, str]:
    def worth(path: str) -> float:
        use = files[path]
        weight = _CHANGED_WEIGHT * use.changes**0.5 + _READ_WEIGHT * use.reads**0.5
        return faded(Name(weight, use.number, ""), now)

    lines: dict[str, str] = {}
    reserved = int(allowance.left * (1 - _FILES_SHARE))
    allowance.left -= reserved
    for path in sorted(files, key=worth, reverse=True):
        shown = f"…/{path.removeprefix(root)}" if root and path.startswith(root) else path
        line = f"- {shown} ({describe_use(files[path])})"
        if not allowance.take("" if lines else heading, line):
            break
        lines[path] = line
    allowance.left += reserved
    return lines


def _with_parts(words: list[str]) -> set[str]:
    return {*words, *(part for word in words if "." in word for part in word.split("."))}


def _aliases(paths: Collection[str]) -> dict[str, str]:
    """Each relative path that can mean only one of the absolute ones."""
    by_name: dict[str, list[str]] = {}
    for path in paths:
        if path.startswith("/"):
            by_name.setdefault(path.rpartition("/")[2], []).append(path)
    aliases = {}
    for path in paths:
        ending = f"/{path.removeprefix('./')}"
        matches = [full for full in by_name.get(path.rpartition("/")[2], ()) if full.endswith(ending)]
        if len(matches) == 1:
            aliases[path] = matches[0]
    return aliases


def _root(paths: Collection[str]) -> str:
    """The folder whose name would otherwise be repeated most."""
    folders = Counter(path.rpartition("/")[0] + "/" for path in paths if path.startswith("/"))
    saved: Counter[str] = Counter()
    for folder, files in folders.items():
        for end in (index + 1 for index, char in enumerate(folder) if char == "/"):
            saved[folder[:end]] += files
    root = max(saved, key=lambda prefix: (saved[prefix] - 1) * len(prefix), default="")
    return root if (saved[root] - 1) * len(root) > 60 and len(root) > 8 else ""

"""What a tool call did: its command or arguments, its target, and the files that it read or changed."""

import functools
import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from memstore.model.messages import Call
from memstore.model.text import one_line, readable, short_path, well_formed
from memstore.reading.ledger import as_row
from memstore.reading.prose import reads_as_prose
from memstore.reading.results import inline

_LABEL, _SUBJECT, _VALUE, _TARGET = 120, 240, 70, 90  # characters
_PATH_IN_LABEL = 50
_SCANNED = 40_000
_COMMAND_KEYS = ("command", "cmd", "script", "commands", "keystrokes")
_PATH_KEYS = ("file_path", "filePath", "path", "filename", "file", "notebook_path", "target_file")
# How a host runs a command, which says nothing of what it does.
_SETTING_KEYS = re.compile(
    r"workdir|cwd|description|justification|shell|login|tty|prefix_rule|.*(?:time|token|duration|sandbox).*"
)
_CHANGING = frozenset("edit write patch create replace insert delete remove append save update move".split())
_ACTING = _CHANGING | frozenset(
    "send post pay add set put assign accept cancel submit commit push start stop rename install deploy".split()
)
_READING = frozenset("get read view show open fetch cat load preview describe".split())
_SEARCHING = frozenset("grep glob search find list ls".split())
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ b/)(.{1,300})$", re.MULTILINE)
_SETUP = re.compile(r"^(?:(?:cd|source|export) [^\n;&|]{1,200}(?:&&|;|\n)\s*+|#.*\n\s*+)++")
_CD = re.compile(r"""(?:^|[;&\n])[ \t]*+cd +['"]?([^\n;&|'"]*[^\s;&|'"])""")
_HEREDOC = re.compile(r"(<<-? ?['\"]?(\w++)[^\n]*+)(?:\n(.*?)(?:\n\2$|\Z))?", re.DOTALL | re.MULTILINE)
_MESSAGE = re.compile(
    r"""(\s(?:-a?m|--message|--body|--title)[ =])"""
    r"""(?:"\$\(cat <<-? ?['"]?(\w++)[^\n]*+\n(.*?)(?:\n[ \t]*+\2\s*+\)"|\Z)|"((?:[^"\\]|\\.)*+)"|'([^']*+)')""",
    re.DOTALL,
)
_PUBLISHES = re.compile(r"\b(?:git|gh) ")
_WORD = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|&&|\|\||[;|\n]|\d?>>?|[^\s;|>'"]+""", re.DOTALL)
_PATH = re.compile(r"(?:[\w.@~-]*/)*(?:[\w@.-]*\.[A-Za-z]\w{0,9}|Makefile|Dockerfile)")
_SCRIPT_WRITE = re.compile(r"""open\(\s*['"]([^'"\n]{1,200})['"]\s*,\s*['"][wa]""")
_READERS = frozenset({"cat", "sed", "head", "tail", "nl", "less", "bat"})
_LOOKERS = _READERS | {"ls", "grep", "rg", "find", "wc", "pwd", "echo", "cd", "tree", "sort", "which", "cut", "awk"}
_FILERS = frozenset({"tee", "touch", "rm", "mv"})
_OPTION = re.compile(r" --?[A-Za-z]")
_PLUMBING = re.compile(r" 2>(?:&1|/dev/null)| \| (?:head|tail) -[\w -]{1,9}$")
_NAMED_VALUE = re.compile(r"(--[\w-]+)[ =]([^\s-]\S*) ?")
_SUBCOMMAND = re.compile(r"[a-z][a-z-]{1,24}|[a-z]{1,5}\d\d?(?:api)?")
_PREFIXES = frozenset({"env", "sudo", "time", "timeout", "nohup", "xargs"})
_TEST = re.compile(
    r"(?:\S+ (?:-\S+ |run |exec )*)?(?:\S*/)?"
    r"(?:pytest|unittest|tox|jest|vitest|rspec|ctest|runtests?\S*|test\w*\.(?:py|sh))(?!\S)"
    r"|(?:\S*/)?(?:go|cargo|make|npm|pnpm|yarn|bun|mise|just|mvn|gradlew?|dotnet|mix|swift) (?:run )?(?:test|check)\b"
    r"|\S*bin/test\b|\S+ (?:\S*bin/test|manage.py test)\b"
)


class Action(Struct, frozen=True, gc=False):
    kind: str  # run, change, look or call
    label: str
    identity: str  # equal for a repeat of the same action
    subject: str  # the command or the arguments, on one line
    program: str = ""  # of a command, with its subcommands
    names: str = ""  # of the arguments in `target`
    target: str = ""  # the short arguments' values
    read: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # the texts among the arguments
    prose: str = ""  # what it says to a reader and `subject` lacks: a commit message, a plan, a letter
    is_test: bool = False
    folder: str = ""  # where the host was told to run it
    polls: str = ""  # the arguments, if it only asks after a process that runs the command
    seems_to_act: bool | None = None  # by the verbs of its name, if they are known


def action_of(call: Call, output: str = "") -> Action:
    action = (
        _read_call(call.tool, call.arguments) if len(call.arguments) > _SCANNED else _cached(call.tool, call.arguments)
    )
    if action.kind == "call" and output.startswith("Command: "):
        # A call that polls a running process: its output names the command.
        try:
            return replace(
                _shell(_unwrapped(shlex.split(output[9:2000].partition("\n")[0]))),
                values=action.values,
                polls=action.target,
            )
        except ValueError:
            pass
    return action


def words_of_name(name: str) -> list[str]:
    """The words of a tool's name, however they are joined."""
    return [part.lower() for part in _NAME_PART.findall(name[:200])]


def _read_call(tool: str, arguments: str) -> Action:
    try:
        given = json.loads(arguments)
        texts = list(strings_in(given))
    except (ValueError, RecursionError):
        given, texts = arguments, [arguments]
    tool, fields = one_line(tool, 60), given if isinstance(given, dict) else {"": given}
    values = tuple(readable(well_formed(text[:_SCANNED])) for text in texts[:100])
    path, command = _first(fields, _PATH_KEYS), _first(fields, _COMMAND_KEYS)
    if patch := next(filter(_PATCHED.search, values), ""):
        patched = tuple(dict.fromkeys(one_line(name, 300) for name in _PATCHED.findall(patch)))
        lines = [(line[:1], line[1:]) for line in patch.split("\n") if not line.startswith("+++")]
        new, old = ([text for mark, text in lines if mark == wanted] for wanted in "+-")
        return _edit(tool, patched, _point(new, old), values)
    if command and not path:
        action = _shell(command, _first(fields, ("workdir", "cwd")))
        others = {key: item for key, item in fields.items() if not (key in _COMMAND_KEYS or _SETTING_KEYS.match(key))}
        more = f" ({_arguments(others, _VALUE)})" if others else ""
        subject, target = action.subject + more, action.target + more
        if " … " in subject and (purpose := _first(fields, ("description",))):  # it says more than a script's ends
            subject = target = f"{subject.partition(' … ')[0]} … ({one_line(purpose, _LABEL)})"
        return replace(action, subject=subject, target=target, identity=action.identity + more, values=values)
    # An editor tool with sub-commands says in `command` whether it views or changes.
    verbs = words_of_name(command or tool.rpartition("__")[2])
    action = replace(_other_call(tool, fields, values), identity=f"{tool} {arguments[:_SCANNED]}")
    action = replace(action, seems_to_act=_seems_to_act(verbs))
    if not path and not _READING.isdisjoint(verbs) and (listed := _first(fields, ("files", "paths"), "\n")):
        return replace(action, kind="look", read=tuple(one_line(one, 300) for one in listed.split("\n")[:20]))
    if not path or not _SEARCHING.isdisjoint(verbs):
        return action
    path = one_line(path, 300)
    if next((verb for verb in verbs if verb in _CHANGING | _READING), "") in _CHANGING:
        *replaced, written = [text for text in values if text not in (path, command)] or [""]
        new = written.split("\n")
        point = _point(new, "\n".join(replaced).split("\n")) if replaced else f"[{len(new)} lines]"
        edit = _edit(tool, (path,), point, values)
        if len(arguments) - len(path) < _SUBJECT // 2:
            return replace(edit, subject=action.subject)
        return replace(edit, prose=written) if reads_as_prose(written) else edit
    if _READING.isdisjoint(verbs):
        return action
    label = f"{tool} {_short(path)}"
    subject = _short(path) if len(fields) == 1 else action.subject
    return Action("look", label, f"{tool} {path}", subject, target=_short(path), read=(path,), values=values)


def _other_call(tool: str, fields: dict[str, Any], values: tuple[str, ...]) -> Action:
    subject, prose = _arguments(fields, _SUBJECT), ""
    if len(subject) > _SUBJECT:
        prose = "\n\n".join(text for text in values if len(text) > _VALUE and reads_as_prose(text))
        written = {
            key for key, item in fields.items() if isinstance(item, str) and len(item) > _VALUE and item in prose
        }
        rest = {key: item for key, item in fields.items() if key not in written}
        each = max(_VALUE, _SUBJECT // (len(fields) + 1))
        subject = one_line(_arguments(rest or fields, each), 2 * _SUBJECT)
    shown = {inline(key, 30): inline(item, _TARGET) for key, item in list(fields.items())[:12]}
    short = {key: text for key, text in shown.items() if len(text) < _TARGET - 10} or shown
    names, target = as_row(short), one_line(as_row(short.values()), 2 * _TARGET)
    label = one_line(f"{tool} {target}", _LABEL)
    return Action("call", label, label, subject, "", names, target, values=values, prose=prose)


def _arguments(fields: dict[str, Any], most: int) -> str:
    """Each with its name, and cut to about `most` characters."""
    shown = (
        (key, _short(item) if key in _PATH_KEYS and isinstance(item, str) else item) for key, item in fields.items()
    )
    return ", ".join(f"{inline(key, 30)}=" * bool(key) + inline(item, most) for key, item in islice(shown, 30))


def _short(path: str) -> str:
    """A label is cut at its end, where a long path has the file's name."""
    return short_path(path) if len(path) > _PATH_IN_LABEL else path


def _seems_to_act(words: list[str]) -> bool | None:
    known = (word in _ACTING for word in words if word in _ACTING or word in _READING or word in _SEARCHING)
    return next(known, None)


def _edit(tool: str, paths: tuple[str, ...], point: str, values: tuple[str, ...]) -> Action:
    target = one_line(" ".join(map(_short, paths)), _LABEL)
    subject, identity = f"{target}: {point}" if point else target, f"{tool} {' '.join(paths)}"
    return Action("change", f"{tool} {target}", identity, subject, target=target, changed=paths, values=values)


def _point(new: list[str], old: list[str]) -> str:
    """The line that says most of a change: the first that it adds which opens a block, else the longest."""
    before = set(map(str.strip, old))
    added = [line for line in new[:400] if line.strip() and line.strip() not in before]
    opening = [line for line in added if line.rstrip().endswith(("{", ":")) and len(line.strip()) > 12]
    outermost = min(opening, key=lambda line: len(line) - len(line.lstrip()), default="")
    return one_line(outermost or max(added, key=lambda line: len(line.strip()), default=""), _TARGET)


_cached = functools.lru_cache(maxsize=512)(_read_call)


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def _first(fields: dict[str, object], keys: tuple[str, ...], separator: str = " ") -> str:
    for key in keys:
        if words := list(strings_in(fields.get(key))):
            return readable(well_formed(_unwrapped(words, separator)[:_SCANNED]))
    return ""


def _unwrapped(words: list[str], separator: str = " ") -> str:
    """The command inside `bash -lc "…"`, else the words joined."""
    is_wrapped = len(words) == 3 and words[0].endswith("sh") and words[1] in ("-c", "-lc")
    return words[2] if is_wrapped else separator.join(words)


def _shell(command: str, workdir: str = "") -> Action:
    setup = _SETUP.match(command.strip())
    # The same command in another folder is another command: its passing mends no failure here.
    folder = posixpath.normpath(posixpath.join(workdir, *_CD.findall(setup[0] if setup else "")))
    command = _SETUP.sub("", command.strip()) or command
    titled, prose = _apart_from_message(command)
    outline = _HEREDOC.sub(r"\1", titled)
    read: list[str] = []
    changed: list[str] = _SCRIPT_WRITE.findall(command)
    commands, is_test = [], False
    for words in _simple_commands(outline):
        program = words[0].rpartition("/")[2]
        commands.append([program, *words[1:3]])
        is_test = is_test or (program not in _LOOKERS | _FILERS and bool(_TEST.match(" ".join(words[:6]))))
        paths = [word for word in words[1:] if len(word) < 300 and _PATH.fullmatch(word)]
        written = [words[at + 1] for at, word in enumerate(words[:-1]) if word.lstrip("12") in (">", ">>")]
        if program in _FILERS or (program in ("sed", "perl") and any(w.startswith(("-i", "-pi")) for w in words)):
            written = paths
        changed += [path for path in paths if path in written]
        read += [path for path in paths if program in _READERS and path not in written]
    doing = [words for words in commands if words[0] not in _LOOKERS]
    first, *rest = (doing or commands or [["shell"]])[0]
    program = one_line(" ".join([first, *takewhile(_SUBCOMMAND.fullmatch, rest if doing else ())]), 40)
    read, changed = (list(dict.fromkeys(paths))[:20] for paths in (read, changed))
    label = one_line(outline if folder == "." or folder[0] in "/~" else f"cd {folder} && {outline}", _LABEL)
    if not prose and (heredoc := _HEREDOC.search(titled)) and heredoc[3] and reads_as_prose(heredoc[3]):
        prose = heredoc[3]
    outline = _PLUMBING.sub("", outline[:4000])
    target = ("" if doing else " ".join(map(_short, changed or read))) or outline.removeprefix(program).strip()
    options = _NAMED_VALUE.findall(target) if len(target) < _SUBJECT and not _NAMED_VALUE.sub("", target) else []
    return Action(
        kind="run" if doing else "change" if changed else "look",
        label=label,
        identity=f"{folder} {command}",
        subject=_gist(_HEREDOC.sub(r"\1 …", titled).removesuffix(" …")),
        program=program,
        names=", ".join(name for name, _ in options),
        target=one_line(", ".join(value for _, value in options) or target, _TARGET + _VALUE * bool(doing)),
        read=tuple(read),
        changed=tuple(changed),
        prose=prose,
        is_test=is_test,
        folder=workdir if workdir[:1] in ("/", "~") else "",
        seems_to_act=_seems_to_act(words_of_name(program)),
    )


def _gist(command: str) -> str:
    """A long command of several lines starts with imports and clearing up. Its options or its end say what it does."""
    lines = [line.strip() for line in command.splitlines() if len(line.strip()) > 3]
    if len(command) <= _SUBJECT or len(lines) < 3:
        return one_line(command, _SUBJECT)
    main = max(lines, key=lambda line: len(_OPTION.findall(line)))
    if len(_OPTION.findall(main)) > 2:
        return one_line(main, _SUBJECT) if main == lines[0] else f"… {one_line(main, _SUBJECT)}"
    return f"{one_line(lines[0], _VALUE)} … {one_line(lines[-1], _VALUE)}"


def _apart_from_message(command: str) -> tuple[str, str]:
    """The command with only the first line of a commit's, pull request's or comment's text, and the rest of that."""
    rests: list[str] = []

    def first_line(given: re.Match[str]) -> str:
        text = (given[3] or given[4] or given[5] or "").strip()
        line, _, rest = text.partition("\n")
        if not rest and not given[2] and len(line) <= _LABEL:
            return given[0]
        rests.append(rest.strip() if len(line) <= _LABEL else text)
        return given[1] + json.dumps(one_line(line, _LABEL), ensure_ascii=False)

    titled = _MESSAGE.sub(first_line, command) if _PUBLISHES.search(command) else command
    return titled, "\n\n".join(filter(None, rests))


def _simple_commands(outline: str) -> Iterator[list[str]]:
    """Each command of a pipeline or list, from its program on. It need not be valid shell."""
    words: list[str] = []
    for word in [*_WORD.findall(outline[:4000]), ";"]:
        if word in ("&&", "||", ";", "|", "\n"):
            if words:
                yield words
            words = []
        elif words or not (word in _PREFIXES or "=" in word or word[0].isdigit()):
            words.append(word.strip("'\""))

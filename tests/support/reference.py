"""The two reference pages, made from the commands' help and from the docstrings."""

import dataclasses
import inspect
import re
import typing
from collections import Counter

import typer

import memstore
from memstore.cli.app import make_app

# Users never make these themselves.
HANDLES = re.compile(r".*Conversation|AsyncSession|Session|Store|Tools")
INTERNAL = re.compile(r"_.*|.*(json|micros)|parsed|error_flag|known_tokens")

CLI_OPENING = """# Command line

`memstore COMMAND …` uses the store at `--store PATH`, else `$MEMSTORE_PATH`, else `./.memstore`. Commands that
only read never create one. An error is one line on standard error, with a non-zero exit. `memstore --version` prints
the version. This page is generated from the commands' help. A `=` marks an option that takes a value.
One with no description is explained
[at the end](#shared-options).
"""
PYTHON_OPENING = """# Python reference

This page is generated from the docstrings. Every name is in `memstore`, and a field that is not listed is internal.
[The glossary](glossary.md) explains the terms.
"""


def command_line_page():
    commands = dict(_commands(typer.main.get_command(make_app()), "memstore"))
    options = {usage: _options(command) for usage, command in commands.items()}
    uses = Counter(option for listed in options.values() for option in listed)
    meanings = Counter(flag for (flag, _), count in uses.items() if count > 1)
    shared = {option for option, count in uses.items() if count > 1 and meanings[option[0]] == 1}
    parts = [CLI_OPENING]
    for usage, command in commands.items():
        own = [f"`{flag}`: {text}" for flag, text in options[usage] if (flag, text) not in shared]
        others = ", ".join(f"`{flag}`" for flag, text in options[usage] if (flag, text) in shared)
        parts += [f"## `{usage}`\n", f"{command.help}\n", *_bullets([*own, others] if others else own)]
    return "\n".join([*parts, "## Shared options\n", *_bullets(f"`{flag}`: {text}" for flag, text in sorted(shared))])


def _commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix} {name}")
        else:
            arguments = [one.metavar or one.name.upper() for one in command.params if one.param_type_name == "argument"]
            yield " ".join([prefix, name, *arguments]), command


def _options(command):
    options = []
    for one in command.params:
        if one.param_type_name == "option" and one.name != "store":
            default = "" if one.is_flag or one.default is None else f" Default: {one.default}."
            flag = "/".join(one.opts + one.secondary_opts) + ("" if one.is_flag else "=")
            options.append((flag, one.help + default + (" Required." if one.required else "")))
    return options


def _bullets(items):
    text = "".join(f"- {item}\n" for item in items)
    return [text] if text else []


def python_page():
    names = {name: getattr(memstore, name) for name in memstore.__all__}
    parts = [PYTHON_OPENING, f"## `open{signature(names.pop('open'))}`\n", inspect.getdoc(memstore.open) + "\n"]
    for name in ("Store", "Session", "Tools"):
        handle = names.pop(name)
        parts += [f"## {name}\n", _doc(handle) + "\n"]
        parts += _bullets(f"`{usage}`: {_doc(member)}" for usage, member in _members(handle))
    sections = {"Other classes": [], "Records and results": [], "Types": [], "Errors": []}
    for name, value in names.items():
        section, text = _entry(name, value)
        sections[section].append(text)
    for title, entries in sections.items():
        parts += [f"## {title}\n", *_bullets(entries)]
    return "\n".join(parts)


def _entry(name, value):
    if choices := typing.get_args(value):
        return "Types", f"`{name}`: {', '.join(getattr(one, '__name__', one) for one in choices)}"
    if not value.__module__.startswith("memstore"):
        return "Types", f"`{name}`: `{value.__module__}.{value.__name__}`"
    if issubclass(value, Exception):
        return "Errors", f"`{name}`: {_doc(value)}"
    members = [usage for usage, _ in _members(value)]
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if not INTERNAL.fullmatch(field.name)]
        return "Records and results", f"`{name}`: {_doc(value)} Has {', '.join(dict.fromkeys(fields + members))}."
    if value is memstore.AsyncSession:  # its calls are those of Session
        members = [usage.partition("(")[0] for usage in members]
    is_made_by_users = not HANDLES.fullmatch(name) and not getattr(value, "_is_protocol", False)
    usage = name + signature(value) if is_made_by_users else name
    return "Other classes", f"`{usage}`: {_doc(value)} Has `{'`, `'.join(members)}`."


def _members(cls):
    own = [base for base in reversed(cls.__mro__) if base.__module__.startswith("memstore")]
    for name, member in {key: one for base in own for key, one in vars(base).items()}.items():
        if not INTERNAL.fullmatch(name):
            yield name + signature(member) if inspect.isfunction(member) else name, member


def _doc(value):
    text = value.__doc__ or ""
    # A dataclass with no docstring is given its signature as one.
    is_generated = dataclasses.is_dataclass(value) and text.startswith(f"{value.__name__}(")
    assert text and not is_generated, f"{value} is public, and has no docstring"
    return " ".join(text.split())


def signature(function):
    """Names, kinds and defaults, which is all that a call depends on."""
    whole = inspect.signature(function)
    parameters = [one.replace(annotation=one.empty) for one in whole.parameters.values() if one.name != "self"]
    return str(whole.replace(parameters=parameters, return_annotation=whole.empty))

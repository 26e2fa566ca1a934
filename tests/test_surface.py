"""The public surface, as text. A line that changes or goes in the golden file breaks somebody's program."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import typer

import memstore
from memstore.cli.app import make_app
from memstore.integrations import agents, langchain
from memstore.sql.mirror import VIEWS
from tests.support.golden import assert_matches
from tests.support.reference import HANDLES, INTERNAL, signature

ADAPTERS = {"agents.Session": agents.Session, "langchain.MemstoreMiddleware": langchain.MemstoreMiddleware}


def library():
    for name, value in ({name: getattr(memstore, name) for name in memstore.__all__} | ADAPTERS).items():
        if inspect.isfunction(value):
            yield name + signature(value)
        elif choices := typing.get_args(value):
            yield f"{name} = {' | '.join(getattr(one, '__name__', repr(one)) for one in choices)}"
        elif not value.__module__.startswith("memstore"):
            yield f"{name} = {value.__module__}.{value.__name__}"
        elif issubclass(value, Exception):
            yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        else:
            if dataclasses.is_dataclass(value):
                fields = (field.name for field in dataclasses.fields(value) if not INTERNAL.fullmatch(field.name))
                yield f"{name}: {', '.join(fields)}"
            elif not HANDLES.fullmatch(name) and not getattr(value, "_is_protocol", False):
                yield name + signature(value)
            own = [base for base in reversed(value.__mro__) if base.__module__.startswith("memstore")]
            for member, method in sorted({key: one for base in own for key, one in vars(base).items()}.items()):
                if not INTERNAL.fullmatch(member) and member not in getattr(value, "__dataclass_fields__", ()):
                    yield f"{name}.{member}{signature(method) if inspect.isfunction(method) else ''}"


def commands(group, prefix):
    for name, command in sorted(group.commands.items()):
        arguments = [one.metavar or one.name.upper() for one in command.params if one.param_type_name == "argument"]
        flags = sorted(flag for one in command.params if one.param_type_name == "option" for flag in one.opts)
        yield " ".join([prefix, name, *arguments, *flags])
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")


def views(store):
    for view in sorted(
        set(re.findall(r"create view (\w+)", VIEWS)) - {"billed_calls", "current_summaries", "note_records"}
    ):
        yield f"{view}: {', '.join(store.sql(f'from {view}').column_names)}"


def test_signatures_flags_and_view_columns_are_pinned(store):
    parts = (library(), commands(typer.main.get_command(make_app()), "memstore"), views(store))
    assert_matches(Path(__file__).with_name("surface.txt"), "\n\n".join(map("\n".join, parts)) + "\n")

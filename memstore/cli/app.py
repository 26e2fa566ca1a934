"""Parsing the command line, running the command, and turning any error into one line."""

import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from memstore import __version__
from memstore.cli.output import say, warn
from memstore.errors import MemstoreError

# Those of this package that have `commands`, in the order of the help.
_MODULES = ("demo", "events", "reading", "querying", "notes", "maintenance", "serving", "integrations", "proxying")


def make_app(modules: Sequence[str] = _MODULES) -> typer.Typer:
    app = typer.Typer(
        help="Memory for long agent runs: log events, fetch a budgeted context, run SQL.",
        callback=_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in modules:
        app.add_typer(importlib.import_module(f"memstore.cli.{module}").commands)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        say(f"memstore {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def run(arguments: Sequence[str] | None = None, modules: Sequence[str] = _MODULES) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return int(make_app(modules)(words or ["--help"], "memstore", standalone_mode=False) or 0)
    except MemstoreError as error:
        warn(str(error))
        return 1
    except typer.TyperException as error:
        warn(error.format_message())
        return 2
    except typer.Abort:
        return 130

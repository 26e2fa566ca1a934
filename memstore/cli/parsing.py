"""Parsing the command line, and turning any error into one line."""

import io
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated

import typer

from memstore import __version__
from memstore.cli.output import say, warn
from memstore.errors import MemstoreError


def make_app(*modules: ModuleType) -> typer.Typer:
    """With the `commands` of each."""
    app = typer.Typer(
        help="Memory for long agent runs: log events, fetch a budgeted context, run SQL.",
        callback=_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in modules:
        app.add_typer(module.commands)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        say(f"memstore {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def invoke(app: typer.Typer, arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return int(app(words or ["--help"], "memstore", standalone_mode=False) or 0)
    except MemstoreError as error:
        warn(str(error))
        return 1
    except typer.TyperException as error:
        warn(error.format_message())
        return 2
    except typer.Abort:
        return 130

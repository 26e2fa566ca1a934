"""Options that many commands share, and opening the store that they name."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

import memstore
from memstore.errors import NotFound
from memstore.model.locations import is_url
from memstore.storage.layout import Layout

DEFAULT_STORE = ".memstore"
DEFAULT_BUDGET = 8000

StorePath = Annotated[
    str,
    typer.Option("--store", metavar="PATH", envvar="MEMSTORE_PATH", help="The store's folder, or postgresql:// URL."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SessionName = Annotated[str, typer.Argument(metavar="SESSION", help="The session's name.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="A record's ref, such as e42.")]
Budget = Annotated[int, typer.Option(help="The most tokens in the context.")]
Group = Annotated[str | None, typer.Option(help="The group that a new session joins.")]
Timezone = Annotated[str | None, typer.Option(help="The time zone of a new store; the machine's by default.")]


def is_local_store(path: str) -> bool:
    return not is_url(path) and Layout(Path(path).expanduser()).database.exists()


def open_to_read(path: str) -> memstore.Store:
    return memstore.open(path, read_only=True)


def open_to_write(path: str, create: bool = True, timezone: str | None = None) -> memstore.Store:
    if not create and not is_local_store(path):
        open_to_read(path).close()  # raises, with the cause
    return memstore.open(path, timezone, schedule=False, author=_author())


def known_session(store: memstore.Store, name: str) -> memstore.Session:
    """A mistyped name should be an error, not an empty answer."""
    with store._log.read() as reader:
        if reader.session(store.session(name).name) is None:
            raise NotFound(f"there is no session {name!r}; `memstore sessions` lists them")
    return store.session(name)


def _author() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"

"""Options that many commands share, and opening the store that they name."""

import getpass
from pathlib import Path
from typing import Annotated, Any

import typer

import memstore
from memstore.errors import NotFound
from memstore.model.checks import check_group_name, is_url
from memstore.services import Services
from memstore.storage.layout import Layout

DEFAULT_STORE = ".memstore"
DEFAULT_BUDGET = 8000


def is_default_store(context: typer.Context) -> bool:
    source = context.get_parameter_source("store")
    return source is not None and source.name == "DEFAULT"


def _in_project(context: typer.Context, path: str) -> str:
    """Where a project has hooks, its subfolders and worktrees use the store that those do."""
    if not is_default_store(context) or is_local_store(path):
        return path
    from memstore.integrations.hooks.settings import hooked_store

    return str(hooked_store(Path.cwd()) or path)


StorePath = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="PATH",
        envvar="MEMSTORE_PATH",
        callback=_in_project,
        help="The store's folder, or postgresql:// URL.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SessionName = Annotated[str, typer.Argument(metavar="SESSION", help="The session's name.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="A record's ref, such as e42.")]
Budget = Annotated[int, typer.Option(help="The most tokens in the context.")]
Group = Annotated[str | None, typer.Option(help="The group that a new session joins.")]
InGroup = Annotated[str | None, typer.Option("--group", help="Only this group's sessions.")]
Timezone = Annotated[str | None, typer.Option(help="The time zone of a new store; the machine's by default.")]


def is_local_store(path: str) -> bool:
    return not is_url(path) and Layout(Path(path).expanduser()).database.exists()


def open_to_read(path: str) -> memstore.Store:
    return memstore.open(path, read_only=True)


def open_to_write(path: str, create: bool = True, **options: Any) -> memstore.Store:
    return memstore.Store(open_parts(path, create, **options))


def open_parts(path: str, create: bool = False, **options: Any) -> Services:
    """A store's parts, for the commands that do what the library does not offer, such as serving."""
    if not create and not is_local_store(path):
        open_to_read(path).close()  # raises, with the cause
    return Services(path, author=_author(), **options)


def known_session(store: memstore.Store, name: str) -> memstore.Session:
    """A mistyped name should be an error, not an empty answer."""
    session = store.session(name)
    if session.name not in session_names(store):
        raise NotFound(f"there is no session {name!r}; `memstore sessions` lists them")
    return session


def session_names(store: memstore.Store, group: str | None = None) -> list[str]:
    """Quicker than `store.sessions`, which reads each one's first request for its title."""
    with store._log.read() as reader:  # noqa: SLF001
        return [row.name for row in reader.sessions(check_group_name(group))]


def _author() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"

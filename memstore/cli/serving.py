"""The `serve` command, and the commands for its tokens."""

import gc
import importlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import memstore
from memstore.cli.options import DEFAULT_STORE, AsJson, StorePath, Timezone, open_parts
from memstore.cli.output import local_time, say, say_either, say_json, say_table
from memstore.errors import InvalidInput, Unavailable, missing_extra
from memstore.model.checks import check_name
from memstore.model.text import one_line
from memstore.server import tokens
from memstore.server.limits import Limits
from memstore.services import Services

if TYPE_CHECKING:
    from memstore.llm.settings import ModelSettings
    from memstore.search.embedders import Embedder

commands = typer.Typer()
token_commands = typer.Typer(help="Create, list and revoke the server's tokens.")
commands.add_typer(token_commands, name="token")

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8750
_ALLOCATIONS_A_COLLECTION = 20_000

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
AllowedHosts = Annotated[
    list[str] | None, typer.Option(help="A host name by which clients call the server; repeatable.")
]
TokenName = Annotated[str, typer.Argument(metavar="NAME", help="The token's name, recorded with its pins and notes.")]


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    allow_host: AllowedHosts = None,
    max_body_mb: Annotated[int, typer.Option(min=1, help="The largest request.")] = Limits.body_mb,
    sql_timeout: Annotated[float, typer.Option(min=0.01, help="The most seconds for a query.")] = Limits.sql_seconds,
    sql_rows: Annotated[int, typer.Option(min=1, help="The most rows in a query's answer.")] = Limits.sql_rows,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Have this model write the summaries; see settings.toml.")
    ] = None,
    embedder: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also search by meaning, with this local model.")
    ] = None,
    compact: Annotated[
        bool, typer.Option(help="Compact in the background; not needed if another process does.")
    ] = True,
    timezone: Timezone = None,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Serve the HTTP API and the page, and compact in the background."""
    check_extra()
    check_hosts(host, allow_host or ())
    if model is not None and not compact:
        raise InvalidInput("--model has no effect with --no-compact; give it to the process that compacts")
    local_model = None if embedder is None else _loaded(embedder)
    summarizer = None
    if compact:
        settings = checked_settings(store, timezone)
        if (chosen := settings.name if model is None else model) is not None:
            summarizer = settings.summarizer(chosen)
    with Services(store, timezone, summarizer=summarizer, embedder=local_model) as services:
        if compact:
            services.upkeep.schedule()
        run_server(services, host, port, allow_host or (), Limits(max_body_mb, sql_timeout, sql_rows))


def checked_settings(store: str, timezone: str | None = None) -> "ModelSettings":
    """Those for a model. Retention's are checked too, so that a mistake is told now and not in the background."""
    from memstore.llm.settings import read_settings
    from memstore.maintenance.forget import read_days

    with Services(store, timezone) as opened:
        settings = read_settings(opened.layout.settings)
        read_days(opened.layout.settings)
    return settings


def check_hosts(host: str, allowed: Sequence[str]) -> None:
    check_name(host, "--host")  # an empty one would listen on every address
    for name in allowed:
        if not re.fullmatch(r"[\w.:\[\]-]+", name):
            raise InvalidInput(f"--allow-host takes one host name, as in memory.example.com, not {name!r}")


def _loaded(name: str) -> "Embedder":
    """A store carries on by words alone when its embedder fails, which would hide a mistyped name."""
    embedder = memstore.LocalEmbedder(name)
    try:
        embedder.embed(["ready"])
    except Exception as error:  # the hub's client and the model's runtime each have their own
        raise Unavailable(f"cannot load --embedder {name}: {one_line(str(error), 300)}") from None
    return embedder


def check_extra(module: str = "memstore.server.app") -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise missing_extra("server", error) from None


def run_server(services: Services, host: str, port: int, allowed_hosts: Sequence[str], limits: Limits) -> None:
    from memstore.server.app import Server

    server = Server(services, host, port, allowed_hosts, limits)
    server.stop_on_signals()
    say(f"Serving {services.location} at {server.url}. Press Ctrl-C to stop.")
    if secret := tokens.create_first(services.log):
        say(f"This link holds a new operator token, and is shown only once:\n\n  {server.url}/#token={secret}\n")
    else:
        say("To make another token: memstore token create NAME --role reader|agent|operator")
    # By default the collector walks the imports and every cached session so often that it takes an eighth of the time.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    server.run()


@token_commands.command()
def create(
    name: TokenName,
    role: Annotated[str, typer.Option(help="reader, agent or operator.")],
    group: Annotated[str | None, typer.Option(help="Confine a reader or an agent to this group's sessions.")] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Make a token and print it. Only its hash is stored."""
    with open_parts(store) as services:
        secret = tokens.create(services.log, name, role, group)
    say_either({"token": secret}, secret, as_json)


@token_commands.command("list")
def list_tokens(as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """List the tokens."""
    with open_parts(store, read_only=True) as services:
        found, zone = tokens.listing(services.log), services.log.zone
    if as_json:
        return say_json(found)
    rows = [(token.name, token.role, token.group, local_time(token.created, zone)) for token in found]
    say_table(("name", "role", "group", "created"), rows)


@token_commands.command()
def revoke(name: TokenName, store: StorePath = DEFAULT_STORE) -> None:
    """Revoke a token. Running servers refuse it within a second."""
    with open_parts(store) as services:
        tokens.revoke(services.log, name)
    say(f"revoked {name}")

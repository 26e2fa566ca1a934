"""The `proxy` and `wrap` commands."""

import gc
import hashlib
import importlib.util
import logging
import os
import re
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from memstore.cli.integrations import Redact
from memstore.cli.options import DEFAULT_STORE, StorePath, is_default_store
from memstore.cli.output import say, warn
from memstore.cli.serving import AllowedHosts, Port, check_extra, check_hosts, checked_settings
from memstore.errors import InvalidInput, missing_extra
from memstore.integrations.hooks.project import STORE, hide_from_git, project_root, project_store
from memstore.integrations.hooks.settings import hooked_store, installed_options
from memstore.model.checks import check_choice, check_name, is_url
from memstore.model.messages import ANTHROPIC, GEMINI, OPENAI
from memstore.model.text import describe_error
from memstore.server import tokens
from memstore.services import Services
from memstore.storage.folder import sqlite
from memstore.storage.text_files import check_field, settings_table

commands = typer.Typer()

DEFAULT_BUDGET = 64_000
DEFAULT_PORT = 8751
_REACHES = ("session", "group")
_ALLOCATIONS_A_COLLECTION = 10_000
_WAIT_SECONDS = 5.0  # for a locked store, before a request goes on without it

Budget = Annotated[int, typer.Option(min=1, help="The most tokens in a request, with its tools and instructions.")]
OpenAI = Annotated[
    str | None, typer.Option("--openai", metavar="URL", help="The base URL of the OpenAI-style service.")
]
Anthropic = Annotated[
    str | None, typer.Option("--anthropic", metavar="URL", help="The base URL of the Anthropic-style service.")
]
Gemini = Annotated[str | None, typer.Option("--gemini", metavar="URL", help="The base URL of the Gemini API.")]
Recall = Annotated[
    str | None,
    typer.Option(metavar="[REACH]", help="Add evidence for each prompt from its session or, with `group`, its group."),
]
Model = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Have this model write the summaries, or with `auto`, the agent's own."),
]
NoTools = Annotated[bool, typer.Option("--no-tools", help="Offer the model no tools to search and read its history.")]
Shadow = Annotated[bool, typer.Option("--shadow", help="Log, and say what memory would cost, but change no request.")]
Control = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Leave this share of new sessions unfolded, for `memstore report` to compare."),
]
GroupFrom = Annotated[
    str | None, typer.Option(metavar="FIELD", help="Give a group to each user that this field of a request names.")
]


class _WithBareRecall(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        if "--recall" in own and "".join(own[own.index("--recall") + 1 :][:1] or "-").startswith("-"):
            args = [*args[: own.index("--recall")], "--recall=session", *args[own.index("--recall") + 1 :]]
        return super().parse_args(ctx, args)


class _WithSettings(_WithBareRecall):
    """An option that is not given comes from the store's settings.toml, which one of the options locates."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from memstore.proxy.upstreams import DEFAULTS

        super().parse_args(ctx, [*args])
        with Services(ctx.params["store"]) as opened:
            path = opened.layout.settings
        types = {str(option.name): _type_of(option) for option in self.params if option.name != "store"}
        with settings_table(path, "proxy") as fields:
            for name, value in fields.items():
                check_field(name, value, types)
                # A store may come with a repository that was cloned, and an upstream is sent the callers' keys.
                if name in DEFAULTS and is_default_store(ctx):
                    raise InvalidInput(f"it names the {name} upstream; if you trust it, name the store with --store")
            ctx.default_map, ctx.params = fields, {}
            try:
                return super().parse_args(ctx, args)
            except typer.BadParameter as error:  # the command line's own have passed already
                raise InvalidInput(error.format_message()) from None


def _type_of(option: Any) -> type:
    if option.name == "control":
        return float
    return list if option.multiple else str if option.default is None else type(option.default)


class _OneLine(logging.Handler):
    """A traceback from the background would fill the agent's screen."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {describe_error(record.exc_info[1])}" if record.exc_info else ""
        warn(record.getMessage() + cause)


@commands.command(cls=_WithSettings)
def proxy(
    budget: Budget = DEFAULT_BUDGET,
    openai: OpenAI = None,
    anthropic: Anthropic = None,
    gemini: Gemini = None,
    host: Annotated[
        str | None,
        typer.Option(help="Serve a team on this address. Each request then needs a token."),
    ] = None,
    port: Port = DEFAULT_PORT,
    allow_host: AllowedHosts = None,
    drain: Annotated[int, typer.Option(min=1, help="The seconds that a shutdown gives the requests under way.")] = 60,
    group_from: GroupFrom = None,
    recall: Recall = None,
    model: Model = None,
    redact: Redact = False,
    shadow: Shadow = False,
    no_tools: NoTools = False,
    control: Control = None,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Give memory to any agent whose base URL can be changed. It prints the URLs to use.

    Options may also stand under [proxy] in the store's settings.toml.
    """
    check_extra("memstore.proxy.running")
    from memstore.proxy.keeper import Options
    from memstore.proxy.running import Proxy, Team
    from memstore.proxy.upstreams import VARIABLES, from_environment

    options = Options(budget, _reach(recall), shadow, not no_tools, _field(group_from), control=_share(control, shadow))
    if host is not None:
        check_hosts(host, allow_host or ())
    elif allow_host:
        raise InvalidInput("--allow-host has no effect without --host")
    team = None if host is None else Team(host, allow_host or ())
    with _opened(store, model, redact) as services:
        # A shell that has the printed URLs may also be the one that starts the proxy again.
        urls = {name: url for name, url in from_environment(os.environ).items() if not _is_ours(url, services)}
        running = Proxy(services, options, urls | _given(openai, anthropic, gemini), port, warn, team, drain)
        signals: list[int] = []  # no Event: a handler that interrupts `wait` can wait for ever for its lock
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda got, _: running.stop_draining() if signals else signals.append(got))
        with running.running():
            warn(f"forwarding to {running.describe_upstreams()}, and logging in {services.location}")
            say("\n".join(f"{VARIABLES[name][0]}={url}" for name, url in running.base_urls.items()))
            if team:
                warn("in the place of TOKEN, each caller puts one from: memstore token create NAME --role agent")
            while not signals:
                time.sleep(0.1)
    warn(running.report())


@commands.command(cls=_WithBareRecall, context_settings={"allow_interspersed_args": False})
def wrap(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="claude, codex or any other agent.")],
    budget: Budget = DEFAULT_BUDGET,
    openai: OpenAI = None,
    anthropic: Anthropic = None,
    gemini: Gemini = None,
    session: Annotated[str | None, typer.Option(metavar="NAME", help="The session of requests that name none.")] = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="The group of requests that name none.")] = None,
    group_from: GroupFrom = None,
    recall: Recall = None,
    model: Model = None,
    redact: Redact = False,
    shadow: Shadow = False,
    no_tools: NoTools = False,
    store: Annotated[
        str | None, typer.Option(metavar="PATH", envvar="MEMSTORE_PATH", help="The store; the project's by default.")
    ] = None,
) -> None:
    """Run an agent through a proxy of its own, with this project's store."""
    check_extra("memstore.proxy.running")
    from memstore.proxy.keeper import Options
    from memstore.proxy.running import Proxy
    from memstore.proxy.turn import GROUP_HEADER, SESSION_HEADER
    from memstore.proxy.wrap import process

    if group is not None and group_from is not None:
        raise InvalidInput("give --group or --group-from, not both")
    named = ((SESSION_HEADER, "--session", session), (GROUP_HEADER, "--group", group))
    headers = {header: check_name(name, option) for header, option, name in named if name is not None}
    options = Options(budget, _reach(recall), shadow, not no_tools, _field(group_from), headers)
    given = _given(openai, anthropic, gemini)
    process.find_program(command[0])
    agent = process.read_command(command, os.environ)
    if agent.TAKES_TOOLS and not (shadow or no_tools) and not importlib.util.find_spec("mcp"):
        raise missing_extra("server,mcp", ImportError(name="mcp"))
    urls = agent.upstreams(given)
    hooks = list(installed_options(project_root(Path.cwd())))
    redact = redact or any(one.redact for one in hooks)  # the proxy logs in the hooks' place
    if not is_url(store := store or str(hooked_store(Path.cwd()) or project_store("."))):
        hide_from_git(folder := Path(store).expanduser().resolve())
        store = str(folder)
    agent.environment |= {"MEMSTORE_PATH": store, "MEMSTORE_PROXIED": "shadow" if shadow else "1"}
    if recall == "group":
        options = replace(options, project_group=_project_group(store))
    # A hook may be the first to see a session, and the first write fixes its group.
    agent.environment["MEMSTORE_PROXIED_GROUP"] = group or options.project_group or ""
    agent.environment |= {"MEMSTORE_GROUP": group} if group else {}
    agent.environment |= {"MEMSTORE_REDACT": "1"} if redact else {}
    with _opened(store, model, redact) as services, tempfile.TemporaryDirectory(prefix="memstore-") as scratch:
        running = Proxy(services, options, urls, 0, warn)
        with running.running():
            code = process.run(agent.through(running, not (shadow or no_tools), Path(scratch)))
    warn(running.report())
    raise typer.Exit(code)


def _reach(recall: str | None) -> str | None:
    return None if recall is None else check_choice(recall, "--recall", _REACHES)


def _share(control: float | None, shadow: bool) -> float | None:
    if control is not None and not 0 <= control <= 1:
        raise InvalidInput(f"--control takes a share from 0 to 1, such as 0.1, not {control:g}")
    if control is not None and shadow:
        raise InvalidInput("give --control or --shadow, not both: in shadow mode no session is folded")
    return control


def _field(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise InvalidInput(f"--group-from takes a request's field, as in user or metadata.user_id, not {name!r:.40}")
    return name


def _project_group(store: str) -> str:
    """A store inside the project moves with it. Any other may serve several projects of one name."""
    root = project_root(Path.cwd())
    if store == str(root / STORE):
        return "project"
    return f"project-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


def _given(openai: str | None, anthropic: str | None, gemini: str | None) -> dict[str, str]:
    urls = {OPENAI: openai, ANTHROPIC: anthropic, GEMINI: gemini}
    return {name: url for name, url in urls.items() if url is not None}


def _is_ours(url: str, services: Services) -> bool:
    from memstore.proxy.access import read_secret

    hashes = (tokens.hash_of(part) for part in url.split("/") if part.startswith(tokens.PREFIX))
    return read_secret(services.layout.proxy_secret) in url or any(tokens.find(services.log, one) for one in hashes)


@contextmanager
def _opened(store: str, model: str | None, redact: bool) -> Iterator[Services]:
    from memstore.compactors.summarizer import Summarizer
    from memstore.llm.settings import AUTO
    from memstore.proxy.borrowing import BorrowedModels

    settings = checked_settings(store)
    chosen = model or settings.name
    summarizer: Summarizer | None = None
    if chosen == AUTO:
        summarizer = BorrowedModels(settings.limits, settings.probe, warn)
    elif chosen is not None:
        summarizer = settings.summarizer(chosen)
    with _tuned(), Services(store, summarizer=summarizer, redact=redact, author="proxy") as services:
        services.upkeep.schedule()
        yield services


@contextmanager
def _tuned() -> Iterator[None]:
    """For a process that serves only requests which an agent is waiting for."""
    logger, handler, usual = logging.getLogger("memstore"), _OneLine(logging.WARNING), sqlite.BUSY_SECONDS
    logger.addHandler(handler)
    sqlite.BUSY_SECONDS = _WAIT_SECONDS
    thresholds = gc.get_threshold()
    gc.freeze()  # each request makes enough objects to set off a full collection
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sqlite.BUSY_SECONDS = usual
        logger.removeHandler(handler)

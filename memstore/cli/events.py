"""Commands that add events, fork a session, or take events back."""

import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memstore.cli.options import (
    DEFAULT_STORE,
    AsJson,
    Group,
    SessionName,
    StorePath,
    Timezone,
    is_default_store,
    is_local_store,
    known_session,
    open_to_write,
)
from memstore.cli.output import progress_bar, say, say_either, say_json, say_ref, warn
from memstore.errors import InvalidInput, NotFound
from memstore.integrations.hooks.project import hide_from_git, project_root
from memstore.model.checks import check_choice, check_path
from memstore.services import Services
from memstore.storage.text_files import decode_text
from memstore.store import Store

if TYPE_CHECKING:
    from memstore.importers.items import ImportReport

commands = typer.Typer()

Reports = list[tuple[Path, "ImportReport"]]
_ROLES = ("user", "assistant", "system", "developer")


@commands.command("import")
def import_files(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH...]", help="Transcripts, or folders of them.")
    ] = None,
    project: Annotated[
        bool, typer.Option("--project", help="Find this project's sessions in Claude Code's and Codex's folders.")
    ] = False,
    session: Annotated[
        str | None, typer.Option(help="The session; by default the host's id or the file's name.")
    ] = None,
    group: Group = None,
    compact: Annotated[bool, typer.Option(help="Build the summaries that are due afterwards.")] = True,
    timezone: Timezone = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Log transcripts. Importing again adds only what is new, and one bad file does not stop the others."""
    if bool(paths) == project or (project and session):
        raise typer.BadParameter("give PATH, or else --project, which takes no --session")
    if project:
        root = project_root(Path.cwd())
        is_projects_store = is_default_store(context) and store == DEFAULT_STORE
        failures = _import_from_hosts(root, None if is_projects_store else store, group, compact, timezone, as_json)
    else:
        if not is_local_store(store):
            _check_any(paths or [])
        with open_to_write(store, timezone=timezone) as opened:
            reports, failures = import_each(opened, paths or [], session, group, compact)
        if as_json:
            say_json([report for _, report in reports])
        for path, report in reports:
            if not as_json:
                _say_report(path, report)
            for reason in report.skipped:
                warn(f"skipped {reason}")
    for failure in failures:
        warn(failure)
    if failures:
        raise typer.Exit(1)


def _import_from_hosts(
    root: Path, store: str | None, group: str | None, compact: bool, timezone: str | None, as_json: bool
) -> list[str]:
    """Into the project's own store, unless one is named. Return what failed."""
    from memstore.integrations.hooks.settings import installed_options
    from memstore.integrations.setup.transcripts import transcripts_of

    if not (paths := transcripts_of(root)):
        say_either([], f"Neither Claude Code nor Codex has a session of {root}", as_json)
        return []
    if store is None:
        hide_from_git(root / DEFAULT_STORE)
    redact = any(options.redact for options in installed_options(root))
    with open_to_write(store or str(root / DEFAULT_STORE), timezone=timezone, redact=redact) as opened:
        reports, failures = import_each(opened, paths, None, group, compact)
    if as_json:
        say_json([report for _, report in reports])
    else:
        say_totals(reports)
    return failures


def import_each(
    store: Store, paths: list[Path], session: str | None = None, group: str | None = None, compact: bool = True
) -> tuple[Reports, list[str]]:
    """What was imported, and why the rest was not."""
    reports, failures = Reports(), list[str]()

    def advance(done: int, total: int) -> None:
        update_bar(completed=len(reports) + len(failures) + done / total)

    with progress_bar("Importing", len(paths)) as update_bar:
        for path in paths:
            try:
                reports.append((path, store.import_file(path, session, group, progress=advance)))
            except (InvalidInput, NotFound) as error:
                failures.append(str(error))
        if compact and reports:
            update_bar(description="Compacting")
            store.compact()
    return reports, failures


def _say_report(path: Path, report: "ImportReport") -> None:
    names = ", ".join(report.sessions) if 0 < len(report.sessions) <= 3 else f"{len(report.sessions):,} sessions"
    say(f"{path}: {report.added:,} events added to {names}, {report.known:,} already there")


def say_totals(reports: Reports) -> None:
    """Of what was left out, only a file's faults are named, and not the host's records of its own business."""
    sessions = {name for _, report in reports for name in report.sessions}
    added, known = sum(report.added for _, report in reports), sum(report.known for _, report in reports)
    say(f"Imported this project's sessions: {len(sessions):,}, with {added:,} events added and {known:,} already there")
    for path, report in reports:
        for reason in report.skipped:
            if reason.startswith(str(path)):
                warn(f"skipped {reason}")


def _check_any(paths: list[Path]) -> None:
    """Fail unless a path can be imported, so that a mistake leaves no new store behind."""
    from memstore.importers.load import check

    with tempfile.TemporaryDirectory() as folder, Services(folder, "UTC", sync=False) as scratch:
        failures = []
        for path in paths:
            try:
                return check(scratch.recorder, check_path(path, "the path"))
            except (InvalidInput, NotFound) as error:
                failures.append(str(error))
    raise InvalidInput("; ".join(failures))


@commands.command()
def log(
    session: SessionName,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The event's text, or - to read standard input.")],
    role: Annotated[
        str | None, typer.Option(help="user, assistant or system. Without one, it is an observation.")
    ] = None,
    message: Annotated[bool, typer.Option("--message", help="TEXT is a whole message as JSON.")] = False,
    ts: Annotated[str | None, typer.Option(help="When it happened; now by default.")] = None,
    key: Annotated[str | None, typer.Option(help="Logging the same key again adds nothing.")] = None,
    group: Group = None,
    timezone: Timezone = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Log one event and print its ref."""
    if message and role:
        raise InvalidInput("give --role or --message, not both")
    if text == "-":
        text = decode_text(sys.stdin.buffer.read(), "standard input")
    try:
        event = json.loads(text) if message else text
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"TEXT is not JSON: {error}") from None
    if role:
        event = {"role": check_choice(role.lower(), "the role", _ROLES), "content": text}
    with open_to_write(store, timezone=timezone) as opened:
        say_ref(opened.session(session, group).log(event, ts, key), as_json)


@commands.command()
def fork(
    session: SessionName,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new session's name.")],
    at: Annotated[str | None, typer.Option(metavar="REF", help="The last record to inherit; all by default.")] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Start a new session from all that this one had. Later writes to either do not reach the other."""
    with open_to_write(store, create=False) as opened:
        child = known_session(opened, session).fork(name, at)
        info = next(info for info in opened.sessions() if info.name == child.name)
    point = at or f"position {info.forked_at}"
    say_either(info, f"Forked {session} as {child.name}, at {point}", as_json)


@commands.command()
def retract(
    session: SessionName,
    refs: Annotated[list[str], typer.Argument(metavar="REF...", help="Events, or ranges such as e12-e40.")],
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Take events out of contexts, state, summaries and search. The log keeps them."""
    with open_to_write(store, create=False) as opened:
        known_session(opened, session).retract(refs)
    say(f"Retracted {' '.join(refs)}")

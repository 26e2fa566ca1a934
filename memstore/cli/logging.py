"""Commands that add events."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from memstore.cli.options import DEFAULT_STORE, AsJson, Group, SessionName, StorePath, Timezone, open_to_write
from memstore.cli.output import say, say_json, say_ref, warn
from memstore.errors import InvalidInput
from memstore.importers.source import Source
from memstore.model.checks import check_choice

commands = typer.Typer()


@commands.command("import")
def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON Lines, or a JSON list of messages.")],
    session: Annotated[str | None, typer.Option(help="The session; by default each file's name.")] = None,
    group: Group = None,
    compact: Annotated[bool, typer.Option(help="Build the summaries that are due afterwards.")] = True,
    timezone: Timezone = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Log the messages in files. Importing again adds only what is new."""
    for path in paths:
        Source(path)  # a missing file should not leave a new store behind
    errors = Console(stderr=True)
    bar = Progress(console=errors, transient=True, disable=not errors.is_terminal)
    task = bar.add_task("Importing", total=None)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)

    with open_to_write(store, timezone=timezone) as opened, bar:
        reports = [opened.import_file(path, session, group, progress=advance) for path in paths]
        if compact:
            bar.update(task, description="Compacting")
            opened.compact()
    for path, report in zip(paths, reports, strict=True):
        if not as_json:
            say(
                f"{path}: {report.added:,} events added to {', '.join(report.sessions)}, {report.known:,} already there"
            )
        for reason in report.skipped:
            warn(f"{path}: {reason}")
    if as_json:
        say_json(reports)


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
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text
        event = json.loads(text) if message else text
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"TEXT is not {'JSON' if message else 'UTF-8'}: {error}") from None
    if role:
        event = {
            "role": check_choice(role.lower(), "the role", ("user", "assistant", "system", "developer")),
            "content": text,
        }
    with open_to_write(store, timezone=timezone) as opened:
        say_ref(opened.session(session, group).log(event, ts, key), as_json)

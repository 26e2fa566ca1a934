"""Commands that compact, check, mend, copy and prune a store."""

import functools
import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from memstore.cli.options import DEFAULT_STORE, AsJson, StorePath, open_parts, open_to_read, open_to_write
from memstore.cli.output import say, say_either, say_json, warn
from memstore.errors import Corrupt, InvalidInput, missing_extra
from memstore.model.checks import is_url
from memstore.model.public_fields import plain

commands = typer.Typer()


@commands.command()
def compact(
    force: Annotated[
        bool, typer.Option("--force", help="Also close open chunks and periods, and seal everything.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep compacting until interrupted.")] = False,
    interval: Annotated[float, typer.Option(min=0.05, max=86400, help="Seconds between runs, with --watch.")] = 5,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Have this model write the summaries; see settings.toml.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate the tokens that a model's summaries would take.")
    ] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster; for a shared store.")
    ] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Build the summaries that are due, and seal finished days into Parquet."""
    from memstore.llm.estimate import estimate
    from memstore.llm.settings import read_settings

    out = sys.stdout  # see `_on_ray`

    def report(done: object) -> None:
        print(json.dumps(plain(done)) if as_json else done, file=out, flush=True)

    if force and watch:
        raise InvalidInput("give --force or --watch, not both")
    if dry_run and watch:
        raise InvalidInput("give --dry-run or --watch, not both")
    with open_parts(store, read_only=True) as services:
        settings = read_settings(services.layout.settings)
        if dry_run:
            return report(estimate(services.log, settings.limits))
    name = settings.name if model is None else model
    new_summarizer = None if name is None else functools.partial(settings.summarizer, name)
    summarizer = new_summarizer() if new_summarizer else None
    with (
        nullcontext() if ray is None else _on_ray(ray, store, new_summarizer) as runner,
        open_parts(store, summarizer=summarizer, runner=runner) as services,
    ):
        upkeep = services.upkeep
        if not watch:
            report(done := upkeep.compact(force))
            if upkeep.upgrader and (reason := upkeep.upgrader.backoff_reason):
                warn(reason)
            elif done.failed:
                warn("the extractive summaries stand where the model failed; `memstore status` says why")
            raise typer.Exit(bool(done.failed))
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        upkeep.schedule(interval, lambda done: report(done) if done else None)
        while not stopping.wait(0.5):  # Windows delivers signals only between waits
            pass


@commands.command()
def status(as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """Print what the store holds, and how compaction is going."""
    with open_to_read(store) as opened:
        fields = opened.status()
    if as_json:
        return say_json(fields)
    for name, value in fields.items():
        lines = value if isinstance(value, list) else [value]
        for line in lines or ["none"]:
            say(f"{name.replace('_', ' '):<19}{_shown(line)}")


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {_shown(item)}" for key, item in value.items())
    return f"{value:,}" if type(value) is int else str(value)


@commands.command()
def verify(as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """Check every file and link in the store, and name what is damaged."""
    with open_to_read(store) as opened:
        problems = opened.verify()
    say_either(problems, "\n".join(problems) or "The store is sound.", as_json)
    if problems:
        raise Corrupt(f"problems found: {len(problems):,}; see `memstore repair --help`")


@commands.command()
def repair(
    everything: Annotated[
        bool, typer.Option("--all", help="Rebuild the summaries of sound sessions too. Those by a model are lost.")
    ] = False,
    discard_lost: Annotated[
        bool, typer.Option("--discard-lost", help="Give up the records that are damaged or lost, for good.")
    ] = False,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Rebuild the search index, and the summaries and folds of damaged sessions."""
    with open_to_write(store, create=False) as opened:
        done = opened.repair(everything=everything, discard_lost=discard_lost)
        problems = opened.verify()
    if as_json:
        say_json(done)
    else:
        for lost in done.discarded:
            say(f"Discarded {lost}.")
        if done.adopted:
            say(f"Records adopted from stray files, under new refs: {done.adopted:,}")
        say(f"Rebuilt the search index. Sessions whose summaries were rebuilt: {len(done.rebuilt):,}")
    if problems:
        raise Corrupt(f"a problem remains: {problems[0]}")


@commands.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Copy the store, even while it is in use. The copy opens as a store."""
    with open_to_read(store) as opened:
        opened.backup(folder)
    say(f"Backed up to {folder}")


@commands.command()
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")],
    session: Annotated[str | None, typer.Option(help="Export only this session.")] = None,
    group: Annotated[str | None, typer.Option(help="Export only this group.")] = None,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Write events, pins, notes, usage and scores as JSON Lines, which `import` reads."""
    with open_to_read(store) as opened:
        count = opened.export(file, session=session, group=group)
    say(f"Records exported to {file}: {count:,}")


@commands.command()
def forget(
    refs: Annotated[list[str] | None, typer.Argument(metavar="[REF]...", help="Events, pins or notes.")] = None,
    session: Annotated[str | None, typer.Option(help="A session, with its pins, notes and name.")] = None,
    group: Annotated[str | None, typer.Option(help="A group, with all of its sessions.")] = None,
    before: Annotated[
        str | None, typer.Option(metavar="DATE", help="Only what is older than this. Pins and decisions stay.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would go, and change nothing.")] = False,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Remove records, and all that was made from them, from every file of the store. This cannot be undone."""
    with open_to_read(store) if dry_run else open_to_write(store, create=False) as opened:
        done = opened.forget(refs or None, session, group, before, dry_run)
    if as_json:
        return say_json(done)
    say(f"{'Would forget' if dry_run else 'Forgot'} {done}")
    if done.forks:
        say(f"These forks {'would lose' if dry_run else 'lost'} what they inherited of that: {', '.join(done.forks)}")


@commands.command()
def migrate(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A store's folder or postgresql:// URL.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A new folder, or the URL of a database.")],
    segments: Annotated[
        str | None, typer.Option(metavar="URL", help="An empty s3://BUCKET/PREFIX, if TARGET is a database.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a store with its refs unchanged, and check the copy. If it is interrupted, run it again."""
    from memstore.maintenance.copies import migrate

    done = migrate(source, target, segments)
    if as_json:
        return say_json(done)
    say(f"Copied and checked. Sessions: {done.sessions:,}, events: {done.events:,}, segments: {done.segments:,}")


@contextmanager
def _on_ray(address: str, store: str, summarizer: Any) -> Iterator[Any]:
    if not is_url(store):
        raise InvalidInput("Ray's workers need a store that they share: see `memstore migrate --help`")
    try:
        from memstore.compactors.on_ray import connected
    except ImportError as error:
        raise missing_extra("cluster", error) from None
    # Ray prints its notices, such as a worker's death, where they would spoil the command's JSON.
    with redirect_stdout(sys.stderr), connected(address, summarizer) as runner:
        yield runner

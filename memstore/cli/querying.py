"""Commands that ask about the past: search, recall, report, replay and SQL."""

import sys
from typing import Annotated

import typer

import memstore
from memstore.cli.options import (
    DEFAULT_BUDGET,
    DEFAULT_STORE,
    AsJson,
    Budget,
    InGroup,
    SessionName,
    StorePath,
    known_session,
    open_parts,
    open_to_read,
    session_names,
)
from memstore.cli.output import local_time, progress_bar, say, say_csv, say_either, say_json, say_table, warn
from memstore.errors import InvalidInput, NotFound
from memstore.model.public_fields import rows_of

commands = typer.Typer()

Since = Annotated[str | None, typer.Option(help="From this ISO 8601 date or time.")]
Until = Annotated[str | None, typer.Option(help="Before this ISO 8601 date or time.")]
_TABLE_ROWS = 1000


@commands.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="Words or exact text. Put -- before a leading dash.")],
    session: Annotated[str | None, typer.Option(help="Only this session.")] = None,
    group: InGroup = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(help="The most hits.")] = 10,
    model: Annotated[
        str | None, typer.Option(help="Also search by meaning, with the local model of this name.")
    ] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Find events, notes, artifacts and summaries."""
    with memstore.open(store, read_only=True, embedder=memstore.LocalEmbedder(model) if model else None) as opened:
        if session is not None:
            known_session(opened, session)
        _check_group(opened, group)
        hits, zone = opened.search(query, session, group, since, until, limit), opened.timezone
        if model and (status := opened.status()["search"]).startswith("by words only"):
            warn(f"searched {status}")
    if as_json:
        return say_json(hits)
    if not hits:
        return say("no matches")
    rows = [(hit.ref, hit.session, local_time(hit.ts, zone), hit.snippet) for hit in hits]
    say_table(("ref", "session", "time", "snippet"), rows)


@commands.command()
def recall(
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="A question, which may name a time.")] = None,
    budget: Budget = DEFAULT_BUDGET,
    group: InGroup = None,
    all_groups: Annotated[bool, typer.Option("--all-groups", help="Mix the sessions of several groups.")] = False,
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Print a context across sessions: shared pins, notes, history and evidence."""
    with open_to_read(store) as opened:
        _check_group(opened, group)
        found = opened.context(budget, query, group, since, until, all_groups=all_groups)
    say_either(found, found.text, as_json)


@commands.command()
def report(
    since: Annotated[str | None, typer.Option(help="From this ISO 8601 date or time, or yesterday or today.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this date or time.")] = None,
    group: InGroup = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Print Markdown of what each session did, what it cost and how it scored."""
    from memstore.reports.markdown import render_report
    from memstore.reports.report import build_report

    with open_parts(store, read_only=True) as services:
        _check_group(memstore.Store(services), group)
        found = build_report(services, since, until, group)
    say_either(found, render_report(found), as_json)


@commands.command()
def replay(
    session: SessionName,
    budget: Annotated[list[int], typer.Option(help="A budget to try; repeatable.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Price it for this model; the session's own by default.")
    ] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Show what a logged session would have cost and kept at each budget. Nothing is written."""
    from memstore.reports.replay import render_replay, replay_session

    def progress(done: int, total: int) -> None:
        update_bar(completed=done, total=total)
        has_passed_a_quarter = done and 4 * done // total > 4 * (done - 1) // total
        if has_passed_a_quarter and not sys.stderr.isatty():
            warn(f"replayed {done:,} of {total:,} calls")

    with open_parts(store, read_only=True) as services, progress_bar("Replaying") as update_bar:
        found = replay_session(services, session, budget, model, progress)
    say_either(found, render_replay(found), as_json)


def _check_group(store: memstore.Store, group: str | None) -> None:
    if group is not None and not session_names(store, group):
        raise NotFound(f"there is no group {group!r}; `memstore sessions` lists them")


@commands.command()
def sql(
    query: Annotated[str | None, typer.Argument(metavar="QUERY", help="One statement that reads.")] = None,
    param: Annotated[list[str] | None, typer.Option(help="A value for the next ? in the query; repeatable.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    views: Annotated[bool, typer.Option("--views", help="Print the views' definitions for plain DuckDB.")] = False,
    timeout: Annotated[float, typer.Option(help="The most seconds that it may run.")] = 30,
    memory_mb: Annotated[int, typer.Option(help="The most memory that it may use.")] = 1024,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Run a SQL query over the events, summaries, pins and notes."""
    if views == (query is not None):
        raise InvalidInput("give a QUERY or --views")
    if as_json and as_csv:
        raise InvalidInput("give --json or --csv, not both")
    if query is None:
        from memstore.sql.mirror import standalone_script

        with open_parts(store, read_only=True) as services:
            return say(standalone_script(services.log, services.layout.settings, services.titles))
    with open_to_read(store) as opened:
        result = opened.sql(query, param, timeout=timeout, memory_mb=memory_mb)
    if as_json:
        names = _distinct(result.column_names)
        say_json([dict(zip(names, row, strict=True)) for row in rows_of(result)])
    elif as_csv:
        say_csv(result.column_names, rows_of(result))
    else:
        say_table(result.column_names, rows_of(result.slice(0, _TABLE_ROWS)))
        if result.num_rows > _TABLE_ROWS:
            warn(f"showing {_TABLE_ROWS:,} of {result.num_rows:,} rows; --csv and --json print all")


def _distinct(names: list[str]) -> list[str]:
    """A JSON object would keep only the last of two columns with one name."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found

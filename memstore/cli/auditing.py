"""The `audit` command."""

from typing import Annotated

import typer

from memstore.cli.options import (
    DEFAULT_BUDGET,
    DEFAULT_STORE,
    AsJson,
    Budget,
    SessionName,
    StorePath,
    known_session,
    open_to_read,
)
from memstore.cli.output import say, say_json, say_table

commands = typer.Typer()


@commands.command()
def audit(
    session: SessionName,
    budget: Budget = DEFAULT_BUDGET,
    items: Annotated[bool, typer.Option("--items", help="List each item that is not verbatim.")] = False,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Report what a context holds verbatim, what it only points to, and what it loses."""
    with open_to_read(store) as opened:
        report, zone = known_session(opened, session).audit(budget), opened._log.zone
    if as_json:
        return say_json(report)
    say(f"The context has {report.tokens:,} tokens.\n")
    say_table(
        ("kind", "verbatim", "by ref", "absent"), [(kind, *counts.values()) for kind, counts in report.counts().items()]
    )
    if listed := [item for item in report.items if item.status == "absent" or (items and item.status != "verbatim")]:
        say()
        say_table(("status", "kind", "ref", "text"), [(item.status, item.kind, item.ref, item.text) for item in listed])
    say(f"\nFolds recorded at this budget: {len(report.folds):,}")
    if report.folds:
        rows = [
            (f"{fold.ts.astimezone(zone):%Y-%m-%d %H:%M}", fold.tokens_before, fold.tokens_after)
            for fold in report.folds
        ]
        say_table(("time", "tokens before", "tokens after"), rows)

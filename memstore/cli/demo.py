"""The `demo` command: a tour of a made-up run."""

import itertools
import json
import random
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer
from rich.tree import Tree

import memstore
from memstore.cli.output import console, say, say_table
from memstore.cli.reading import label
from memstore.cli.serving import DEFAULT_HOST, Port, check_extra, run_server
from memstore.errors import InvalidInput
from memstore.model.messages import Json, parse
from memstore.model.public_fields import rows_of
from memstore.model.tokens import count_tokens
from memstore.server.limits import Limits
from memstore.services import Services
from memstore.session import Session

commands = typer.Typer()

_SESSION, _NEXT_SESSION, _GROUP = "invoices", "credit-notes", "shop"
_MADE_UP = "This run is made up: an agent spends three days moving a shop's invoices to a new database."
_NEXT_MESSAGE = "Load the credit notes too. How many workers can the backfill use?"
_BUDGET, _NEXT_BUDGET = 1500, 1200
_SERVED_BUDGET = 4000
_SIZES = """
select 'raw events' as tier, count(*) as records, sum(tokens) as tokens from events
union all select 'chunks', count(*), sum(tokens) from chunks
union all select 'hourly', count(*), sum(tokens) from hourly
union all select 'daily', count(*), sum(tokens) from daily
union all select 'session', count(*), sum(tokens) from session_summaries"""
_QUERY = """select ts::date as day, count(*) as calls, count_if(is_error) as failed
from tool_calls group by day order by day"""
_MODEL = "made-up-model"
_PRICES = f"[prices.{_MODEL}]\ninput = 3\ncached = 0.3\noutput = 15\n"
_START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_REGIONS = ("alpine", "baltic", "coastal", "delta", "eastern", "fjord")


@commands.command()
def demo(
    keep: Annotated[Path | None, typer.Option(help="Keep the demo's store in this new folder.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Show the run in the page instead.")] = False,
    port: Port = 0,
) -> None:
    """Tour a made-up three-day agent run."""
    if serve:
        return _serve(keep, port)
    from memstore.reports.markdown import render_report
    from memstore.reports.report import build_report

    with demo_store(keep, is_billed=True) as store:
        say(_MADE_UP)
        _title("1. Raw events roll up into summaries")
        _answer(store, _SIZES)
        context = store.session(_SESSION).context(_BUDGET, format="text")
        _title(
            f"2. On day three, {context.tokens:,} tokens hold the pins, a notebook of the run, and the newest messages"
        )
        say(context.text)
        _title("3. The next day, a new session in the same group starts with what the first one learned")
        say(_next_day(store).text)
        _title("4. A daily summary leads down to the raw event behind the decision to store cents")
        _descend(store)
        _title("5. SQL runs over all of it")
        say(f"{_QUERY}\n")
        _answer(store, _QUERY)
        _title("6. `memstore report` tells what was done and what it cost, here at a made-up price")
        with Services(store.path, read_only=True) as services:
            say(render_report(build_report(services, session=_SESSION)))
    hint = f"memstore status --store {keep}" if keep else "memstore demo --keep FOLDER"
    say(f"\nTo explore this store yourself: {hint}")


def _serve(keep: Path | None, port: int) -> None:
    check_extra()
    with demo_store(keep, _SERVED_BUDGET, is_billed=True) as store:
        store.session(_SESSION).propose_pin("Run at most 4 backfill workers.", reason="32 used up the connections")
        say(_MADE_UP)
        with Services(store.path) as services:
            run_server(services, DEFAULT_HOST, port, (), Limits())


@contextmanager
def demo_store(keep: Path | None, budget: int | None = None, is_billed: bool = False) -> Iterator[memstore.Store]:
    if keep and keep.exists():
        raise InvalidInput(f"{keep} already exists; give a new folder")
    run = MadeUpRun(budget, is_billed)
    with (
        tempfile.TemporaryDirectory() as folder,
        memstore.open(keep or folder, "UTC", schedule=False, sync=False, clock=lambda: run.now) as store,
    ):
        run.play(store.session(_SESSION, _GROUP))
        if is_billed:
            (store.path / "settings.toml").write_text(_PRICES, encoding="utf-8")
            store.session(_SESSION).score("reports_match", 1)
        store.compact(force=True)
        yield store


def _next_day(store: memstore.Store) -> memstore.Context:
    session = store.session(_NEXT_SESSION, _GROUP)
    session.log({"role": "user", "content": _NEXT_MESSAGE}, ts=_START + timedelta(days=3))
    return session.context(_NEXT_BUDGET, format="text", recall="group")


def _title(text: str) -> None:
    say()
    console().print(f"{text}\n{'─' * len(text)}", style="bold")


def _answer(store: memstore.Store, query: str) -> None:
    result = store.sql(query)
    say_table(result.column_names, rows_of(result))


def _descend(store: memstore.Store) -> None:
    path = [store.get(store.sql("select refs[1] from decisions").column(0)[0].as_py())]
    while path[0].ref[0] != "d":
        above = store.sql("select summary from lineage where source = ?", [path[0].ref])
        path.insert(0, store.get(above.column(0)[0].as_py()))
    node = tree = Tree(label(path[0], store.timezone, whole=True))
    for record in path[1:]:
        node = node.add(label(record, store.timezone, whole=False))
    console().print(tree)


class MadeUpRun:
    """An agent's three days of moving a shop's invoices to a new database. `now` is its clock."""

    def __init__(self, budget: int | None = None, is_billed: bool = False) -> None:
        self._budget = budget  # if given, the agent fetches a context before each of its turns, which records folds
        self._is_billed, self._history, self._last_sent = is_billed, 0, 0  # the last two in tokens
        self.now = _START
        self._random = random.Random(1)

    def play(self, session: Session) -> None:
        steps = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["step"]
        for number, step in enumerate(steps):
            if "day" in step:
                self.now = _START + timedelta(days=step["day"] - 1)
            for message in _messages(step, f"call_{number}"):
                last = self._log(session, message)
            if "decide" in step:
                text, reason = step["decide"]
                session.decide(text, reason, refs=[last])
            if "dead_end" in step:
                text, reason = step["dead_end"]
                session.note("dead_end", text, reason, refs=[last])

    def _log(self, session: Session, message: Json) -> str:
        is_reply, tokens = message["role"] == "assistant", parse(message).tokens(count_tokens)
        sent = session.context(self._budget).tokens if self._budget and is_reply else self._history
        self.now += timedelta(minutes=self._random.randint(2, 9))
        ref = session.log(message)
        if self._is_billed and is_reply:
            cached = self._last_sent if self._last_sent <= sent else 0
            session.log_usage(_MODEL, {"input_tokens": sent, "cached_tokens": cached, "output_tokens": tokens})
            self._last_sent = sent
        self._history += tokens
        return ref


def _messages(step: Json, call_id: str) -> list[Json]:
    for role in ("system", "user"):
        if role in step:
            return [{"role": role, "content": step[role]}]
    said = {"role": "assistant", "content": step.get("agent")}
    if "run" not in step:
        return [said]
    function = {"name": "shell", "arguments": json.dumps({"command": step["run"]})}
    output = "\n".join([*(_months(step["months"]) if "months" in step else ()), step.get("output", "")])
    return [
        said | {"tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": output},
    ]


def _months(year: int) -> list[str]:
    pick = random.Random(year)
    return [
        f"{region} {year}-{month:02}: {(rows := pick.randint(900, 4900))} invoices, {rows * pick.uniform(70, 90):,.2f}"
        for region, month in itertools.product(_REGIONS, range(1, 13))
    ]

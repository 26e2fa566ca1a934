"""Commands that show a session, its context or a record."""

from contextlib import suppress
from datetime import tzinfo
from typing import Annotated, cast

import typer
from rich.text import Text
from rich.tree import Tree

from memstore.cli.options import (
    DEFAULT_BUDGET,
    DEFAULT_STORE,
    AsJson,
    Budget,
    InGroup,
    Ref,
    SessionName,
    StorePath,
    known_session,
    open_parts,
    open_to_read,
)
from memstore.cli.output import console, inert, local_time, say, say_either, say_json, say_table
from memstore.errors import InvalidInput, Unavailable
from memstore.model.choices import Format, Recall
from memstore.model.public_fields import plain
from memstore.model.records import Event, Record, Summary
from memstore.model.refs import parse_range
from memstore.model.text import one_line, preview_of
from memstore.model.times import span, stamp
from memstore.store import Store

commands = typer.Typer()
_PREVIEW_CHARS = 160


@commands.command()
def context(
    session: SessionName,
    budget: Budget = DEFAULT_BUDGET,
    query: Annotated[str | None, typer.Option(help="A question to recall evidence for.")] = None,
    format: Annotated[
        str | None, typer.Option(help="text, or openai, responses, anthropic or gemini, which print JSON.")
    ] = None,
    as_of: Annotated[str | None, typer.Option(help="A position in the log, or an ISO 8601 time.")] = None,
    max_message_tokens: Annotated[int | None, typer.Option(help="Cut longer messages to an extract.")] = None,
    recall: Annotated[str | None, typer.Option(help="session or group: where evidence and memory come from.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Print the receipt instead.")] = False,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Print what a model would get within a budget."""
    from memstore.context.request import ContextRequest
    from memstore.context.served import PRINTED

    format = format or ("openai" if as_json else "text")
    moment = int(as_of) if as_of and as_of.isdecimal() else as_of
    found, kind, reach = None, cast("Format", format), cast("Recall | None", recall)
    if as_of is None and query is None and not explain:
        # A recorded fold gives an agent in a shell the same start on each call. Not every user may write one.
        with suppress(Unavailable), open_parts(store) as services:
            request = ContextRequest(
                session=known_session(Store(services), session).name,
                budget=budget,
                format=format,
                max_message_tokens=max_message_tokens,
                recall=recall,
                deliver=lambda delivery: services.log.deliver(delivery._replace(kind=PRINTED)),
            )
            found = services.assembler.serve(request)
    if found is None:
        with open_to_read(store) as opened:
            found = known_session(opened, session).context(
                budget, query, kind, moment, max_message_tokens, recall=reach
            )
    if explain:
        return say_either(found.receipt, found.receipt, as_json)
    say_either(found, found.text, as_json or format != "text")


@commands.command()
def show(
    ref: Ref,
    depth: Annotated[int, typer.Option(min=0, help="How many tiers of sources to draw.")] = 1,
    offset: Annotated[int, typer.Option(help="The character to start at.")] = 0,
    max_tokens: Annotated[int, typer.Option(help="The most tokens of its text to print.")] = 2000,
    grep: Annotated[str | None, typer.Option(help="Print only the lines that hold this text.")] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Print a record, a page at a time. A summary is drawn with its sources, and a range lists its events."""
    with open_to_read(store) as opened:
        if parse_range(ref):
            if offset or grep is not None:
                raise InvalidInput("--offset and --grep read one record; `memstore search` looks through many")
            events = opened.expand(ref)
            if as_json:
                return say_json({"ref": ref, "sources": [event.ref for event in events]})
            return console().print(*(label(event, opened.timezone, whole=False) for event in events), sep="\n")
        record, page = opened.get(ref), opened.read(ref, offset, max_tokens, grep)
        is_whole = not offset and grep is None and page.next_offset is None
        if as_json:
            fields = plain(record) | {"sources": [source.ref for source in opened.expand(ref)]}
            # The message holds the whole text again.
            say_json(fields if is_whole else {key: fields[key] for key in fields if key != "message"} | plain(page))
        elif is_whole and isinstance(record, Summary):
            console().print(_record_tree(opened, record, depth))
        else:
            say(_heading(record, opened.timezone))
            say(page.text or ("no line matches" if grep else ""))
            if page.next_offset is not None:
                say(f"[{page.total:,} characters in all; for more, add --offset {page.next_offset}]")


@commands.command()
def sessions(group: InGroup = None, as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """List the sessions."""
    with open_to_read(store) as opened:
        found, zone = opened.sessions(group), opened.timezone
    if as_json:
        return say_json(found)
    longest = max((len(one.name) + len(one.group or "") for one in found), default=0)
    title_chars = min(60, max(24, 110 - longest))  # so that no session's name has to be folded
    columns: dict[str, list[object]] = {
        "session": [one.name for one in found],
        "group": [one.group for one in found],
        "events": [one.events for one in found],
        "start": [local_time(one.start_ts, zone) for one in found],
        "end": [local_time(one.end_ts, zone) for one in found],
    }
    optional: dict[str, list[object]] = {
        "fork of": [one.parent for one in found],
        "title": [one_line(one.title or "", title_chars) for one in found],
        "branch": [one_line(str((one.meta or {}).get("branch", "")), 24) for one in found],
    }
    columns |= {name: cells for name, cells in optional.items() if any(cells)}
    say_table([*columns], zip(*columns.values(), strict=True))


@commands.command()
def state(session: SessionName, as_json: AsJson = False, store: StorePath = DEFAULT_STORE) -> None:
    """Print the working state: task, pins, notes, rules, files and failures."""
    with open_to_read(store) as opened:
        found = known_session(opened, session).state()
    if as_json:
        return say_json(found)
    rows = [("phase", "", found.phase)] if found.phase else []
    if found.first_task and found.first_task != found.task:
        rows.append(("first task", found.first_task.ref, found.first_task.text))
    if found.task:
        rows.append(("task", found.task.ref, found.task.text))
    rows += [("also said", said.ref, said.text) for said in found.amendments]
    if found.answer:
        rows.append(("answer", found.answer.ref, found.answer.text))
    for note in (*found.pins, *found.proposals, *found.notes, *found.artifacts):
        kind = f"{note.kind} {note.type}" if note.type in ("pin", "proposal") else note.kind
        reason = f" (reason: {note.reason})" if note.reason else ""
        rows.append((kind, note.ref, (note.text or note.key or "") + reason))
    rows += [("rule", rule.ref, rule.text) for rule in found.rules]
    rows += [("changed" if file.changes else "read", file.ref, file.path) for file in found.files]
    rows += [("passed later" if f.passed_ref else "failed", f.ref, f"{f.command} → {f.error}") for f in found.failures]
    rows += [("unanswered", call.ref, f"{call.tool} {call.arguments}") for call in found.unanswered]
    say_table(("kind", "ref", "text"), rows)


@commands.command()
def audit(
    session: SessionName,
    budget: Budget = DEFAULT_BUDGET,
    items: Annotated[bool, typer.Option("--items", help="List each item that is not verbatim.")] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Instead, score what this model can restate from the context, and store that."
        ),
    ] = None,
    as_json: AsJson = False,
    store: StorePath = DEFAULT_STORE,
) -> None:
    """Report what a context holds verbatim, what it only points to, and what it loses."""
    if model is not None:
        return _probe(store, session, budget, model, as_json)
    with open_to_read(store) as opened:
        report, zone = known_session(opened, session).audit(budget), opened.timezone
    if as_json:
        return say_json(report)
    say(f"The context has {report.tokens:,} tokens.\n")
    counted = [(kind, *counts.values()) for kind, counts in report.counts().items()]
    say_table(("kind", "verbatim", "by ref", "absent"), counted)
    if listed := [item for item in report.items if item.status == "absent" or (items and item.status != "verbatim")]:
        say()
        say_table(("status", "kind", "ref", "text"), [(item.status, item.kind, item.ref, item.text) for item in listed])
    say(f"\nFolds recorded at this budget: {len(report.folds):,}")
    if report.folds:
        rows = [(local_time(fold.ts, zone), fold.tokens_before, fold.tokens_after) for fold in report.folds]
        say_table(("time", "tokens before", "tokens after"), rows)


def _probe(store: str, name: str, budget: int, model: str, as_json: bool) -> None:
    from memstore.compactors.summarizer import Host
    from memstore.context.request import ContextRequest
    from memstore.llm.probes import probe
    from memstore.llm.settings import read_settings

    with open_parts(store) as services:
        session = known_session(Store(services), name)
        context = services.assembler.preview(ContextRequest(session=session.name, budget=budget))
        probes = probe(Host(services.log), read_settings(services.layout.settings).model(model), name, context)
    if as_json:
        return say_json(probes)
    if not probes:
        return say("The session has no task, rule, decision or dead end to ask about.")
    say_table(
        ("topic", "score", "items", "missed", "restated as"),
        [(one.topic, f"{one.score:.2f}", one.items, " ".join(one.missed), "\n".join(one.answers)) for one in probes],
    )


def _heading(record: Record, zone: tzinfo) -> str:
    if isinstance(record, Summary):
        when = span(record.start_micros, record.end_micros, zone)
        return f"{record.ref} {record.tier}, {when}, {record.events:,} events, {record.tokens:,} tokens"
    if isinstance(record, Event):
        return f"{record.ref} {record.role}, {stamp(record.micros, zone)}, {record.tokens:,} tokens"
    kind = record.kind if record.kind == record.type else f"{record.type} ({record.kind})"
    closed = "" if record.active else ", no longer in force"
    key = f" {record.key}" if record.key else ""
    return f"{record.ref} {kind}{key}, {stamp(record.micros, zone)}, by {record.author}{closed}"


def label(record: Record, zone: tzinfo, whole: bool) -> Text:
    text = record.text if whole else preview_of(record.text, _PREVIEW_CHARS)
    if reason := getattr(record, "reason", None):
        text += f"\nReason: {reason}"
    if refs := getattr(record, "refs", None):
        text += f"\nEvidence: {' '.join(refs)}"
    return Text.assemble((inert(_heading(record, zone)), "bold"), "\n", inert(text))


def _record_tree(store: Store, record: Record, depth: int, whole: bool = True) -> Tree:
    tree = Tree(label(record, store.timezone, whole))
    if depth and isinstance(record, Summary):
        tree.children += [_record_tree(store, source, depth - 1, whole=False) for source in store.expand(record.ref)]
    return tree

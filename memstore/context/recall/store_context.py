"""A context across sessions: the pins and notes that they share, their history in a window, and evidence."""

from dataclasses import replace

from memstore.context.active_notes import ActiveNotes
from memstore.context.assemble import Assembler
from memstore.context.formats import FORMATTERS, TEXT
from memstore.context.formats.turn import data_message
from memstore.context.layout import marked
from memstore.context.memory.earlier import Written, latest_by_key, write_earlier
from memstore.context.others import Others
from memstore.context.recall.evidence import Evidence
from memstore.context.recall.for_query import most_evidence
from memstore.context.receipt import Context, Cover, Receipt
from memstore.context.request import CallersParts
from memstore.context.settings import LEAST_ROOM
from memstore.context.system import describe_pins
from memstore.errors import BudgetTooSmall, InvalidInput
from memstore.model.checks import check_choice, check_count
from memstore.model.messages import ANTHROPIC, DIALECTS, MESSAGE_FRAMING
from memstore.model.scopes import scopes_of
from memstore.model.times import stamp
from memstore.search.engine import Search
from memstore.search.periods import find_period
from memstore.search.ranking import rank_turns
from memstore.search.terms import check_query
from memstore.storage.reader import END, Reader
from memstore.visibility import Visibility, check_one_group

NOTHING = "[memstore] No events were logged."


def store_context(
    assembler: Assembler,
    search: Search,
    budget: int,
    query: str | None,
    group: str | None,
    since: object,
    until: object,
    format: str,
    all_groups: bool,
) -> Context:
    log, count = assembler.log, assembler.count
    check_count(budget, "the budget")
    check_choice(format, "the format", FORMATTERS)
    query = None if query is None else check_query(query)
    if all_groups and group is not None:
        raise InvalidInput("give a group or all_groups, not both")
    with log.read() as reader:
        if group is None and not all_groups:
            check_one_group(reader, "name one as the group, or ask for all_groups")
        visible = Visibility.of(reader, None, group, assembler.confined).between(since, until, log.zone)
        visible = replace(visible, upto=reader.last_position())
        active = ActiveNotes(scopes_of(None, group), visible.confined).advance(reader, visible.upto)
    # A time in the query bounds the history, but only ranks the evidence.
    searched, period = visible, None
    if query and not visible.is_timed and (period := find_period(query, log.now(), log.zone, with_sides=True)):
        visible = replace(visible, since=period.since, until=period.until)
    system = describe_pins(active.pins.values())
    system_tokens = count(system) + MESSAGE_FRAMING if system else 0
    if (room := budget - system_tokens) < LEAST_ROOM // 2:
        raise BudgetTooSmall(budget, system_tokens + LEAST_ROOM // 2)
    evidence, items = None, []
    if query:
        # A question about a span of time is answered by its history as much as by any one turn.
        most = min(room - LEAST_ROOM // 2, room * 6 // 10 if visible.is_timed else most_evidence(room))
        evidence = Evidence(rank_turns(search, query, searched, period), log, count, most, with_sessions=True)
        items = [] if period and not period.topic else evidence.choose(most, [pin.ref for pin in active.pins.values()])
        room -= evidence.tokens(items)
    with log.read() as reader:
        text, written = _memory(reader, visible, active, {item.ref for item in items}, room, assembler)
    covers = [Cover(*cover) for session in written.sessions for cover in session.covers]
    receipt = Receipt(
        *(budget, None, system_tokens, count(text) + MESSAGE_FRAMING, 0),
        pins=tuple(pin.ref for pin in active.pins.values()),
        notes=tuple(note.ref for note in written.notes),
        notes_left_out=written.notes_left_out,
        shown=(),
        extracted=(),
        superseded=(),
        covered=tuple(covers),
        history=tuple(cover.ref for cover in covers),
    )
    messages = [] if format == TEXT else [data_message(text, format)]
    is_beside = DIALECTS[format].system == "beside it"
    if format == ANTHROPIC:
        messages = marked(format, messages, 1, CallersParts())
    elif messages and system and not is_beside:
        messages.insert(0, {"role": "system", "content": system})
    whole, tokens = "\n\n".join(filter(None, [system, text])), system_tokens + receipt.memory_tokens
    context = Context(messages, system if is_beside else None, whole, tokens, visible.upto, receipt)
    return evidence.append_to(context, items, format) if evidence else context


def _memory(
    reader: Reader, visible: Visibility, shared: ActiveNotes, recalled: set[str], room: int, assembler: Assembler
) -> tuple[str, Written]:
    count, zone = assembler.count, assembler.log.zone
    sides = (("from", visible.since), ("until", visible.until))
    bounds = " ".join(f"{word} {stamp(at, zone)}" for word, at in sides if abs(at) < END)
    ending = f"\nOnly the time {bounds} is shown." if bounds else ""
    most = room - MESSAGE_FRAMING - count(ending) - 1
    earlier = Others(reader, visible, zone).read(most)
    notes = latest_by_key([*shared.notes.values(), *earlier.notes])
    earlier = earlier._replace(notes=[note for note in notes if note.ref not in recalled])
    written = write_earlier(earlier, most, count, zone)
    return (written.text or ("[memstore] No room for more." if earlier.sessions else NOTHING)) + ending, written

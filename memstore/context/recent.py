"""The recent events, as real messages. A group's rendering depends on no later event but those linked to it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from memstore.context.formats import FORMATTERS, TEXT, anthropic, responses
from memstore.context.formats.joining import NO_REPLY
from memstore.context.formats.turn import NO_RESULT, Piece, Turn, data_message, turn_of, without_thinking
from memstore.context.memory.notes import describe_note, name_note
from memstore.context.settings import LEAST_MESSAGE, Caps, Settings
from memstore.context.shrink import bounded, shrink, water_level
from memstore.model.answers import is_memory_answer
from memstore.model.calls import Group, boundaries, group_calls
from memstore.model.dialect import own_form
from memstore.model.messages import (
    ANTHROPIC,
    DIALECTS,
    MESSAGE_FRAMING,
    OPENAI,
    RESPONSES,
    Json,
    Parsed,
    Result,
    parse,
)
from memstore.model.records import Event, Note
from memstore.model.refs import range_ref
from memstore.model.text import extract, fits, one_line, quoted
from memstore.model.times import stamp
from memstore.model.tokens import Tokenizer

_VALID_ID = {
    OPENAI: re.compile(r".+", re.DOTALL),
    RESPONSES: re.compile(r".{1,64}", re.DOTALL),
    ANTHROPIC: re.compile(r"[A-Za-z0-9_-]+"),
    TEXT: re.compile(r".{1,64}", re.DOTALL),
}
_MADE_ID = re.compile(r"call_e\d+_\d+")


class Block(NamedTuple):
    position: int
    messages: list[Json]  # shared with the events and between contexts, so never changed
    text: str
    tokens: int  # without Claude's thinking
    unsigned: list[Json] | None = None  # the messages without that thinking, if they have any
    thinking_tokens: int = 0
    shown: tuple[int, ...] = ()
    extracted: tuple[int, ...] = ()
    is_cut: bool = False  # for lack of room, as opposed to what the format cannot carry
    is_changed: bool = False  # in any other way
    is_repaired: bool = False  # as logged, its calls and results were not paired as a provider demands
    lost_tokens: int = 0  # what its events hold beyond `tokens`, if it is changed
    data: str | None = None  # set if all of it is memstore's own labelled data
    continues: bool = False  # it is the rest of a message that began with results
    ends_in_data: bool = False
    late: tuple[int, ...] = ()  # the positions of results that were logged after something else
    note: int = 0  # the position of the note that it shows. Its own is where that was first served.
    recalled: tuple[str, ...] = ()  # the refs of the evidence that it shows
    is_unlinked: bool = False  # it is data only because a group that it is linked to is


def block_of(
    position: int,
    messages: list[Json],
    settings: Settings,
    is_signed: bool = False,
    read: Callable[[Json], Parsed] = parse,
) -> Block:
    unsigned = [without_thinking(message) for message in messages] if is_signed else messages
    parsed = [read(message) for message in unsigned]
    text = "\n\n".join(one.text if settings.format == TEXT else f"{one.role}: {one.text}" for one in parsed)
    tokens = sum(one.tokens(settings.count) for one in parsed)
    if not is_signed or unsigned == messages:
        return Block(position, messages, text, tokens)
    thinking = sum(parse(message).tokens(settings.count) for message in messages) - tokens
    return Block(position, messages, text, tokens, unsigned, thinking)


def quote_group(group: Group, room: int, count: Tokenizer) -> tuple[str, bool]:
    """The text, and whether it is cut. The group's newest part is cut apart from the rest, so that it always shows."""
    label, parts = _parts(group)
    ref, texts = range_ref(group.first, group.last), [*filter(None, ["\n".join(parts[:-1]), *parts[-1:]])]
    start = f"[memstore] {label} ({ref}):"
    shown, size, sizes = texts, room - count(start) - 2, [*map(bounded(count, room), texts)]
    while not fits(content := start + quoted("\n".join(shown)), room, count):
        if size <= 0:
            return f"[memstore] {one_line(label, 20)}: see {ref}", True
        shown = [extract(text, water_level(sizes, size), ref, count) for text in texts]
        size = min(size - 6, size * 9 // 10)
    return content, shown != texts


def _parts(group: Group) -> tuple[str, list[str]]:
    event = group.events[0]
    if group.orphans:
        label = "Tool result without its call" + (", then the user's message" if event.role == "user" else "")
        return label, [*filter(None, [*(result.text for result in group.orphans), event.parsed.content])]
    if event.role in ("system", "observation"):
        return "Observation", [event.text]
    parts = [one.parsed.content for one in group.events if one.parsed.content]
    for pair in sorted(group.pairs, key=lambda pair: (pair.answer or pair.caller).position):
        call = f"{pair.call.tool} {pair.call.arguments}"
        parts += [call, f"→ {pair.result.text}"] if pair.result else [f"{call}\n→ {NO_RESULT}"]
    return "Calls and results" if group.pairs else f"The {event.role}'s message", parts


class Ids(NamedTuple):
    """How a group stands to the ids of those before it."""

    calls: tuple[str, ...] = ()
    repeats_an_item: bool = False


class Recent:
    """Renders groups under fixed caps, and remembers them."""

    def __init__(self, settings: Settings, caps: Caps) -> None:
        self.settings, self.caps = settings, caps
        self._count, self._format = settings.count, settings.format
        self._blocks: dict[object, Block] = {}
        # Data and placeholders can end in a tool's message, which a user's may not follow at once.
        self._reply_tokens = parse(NO_REPLY).tokens(self._count) if self._format == OPENAI else 0

    def newest_first(self, events: Sequence[Event]) -> Iterator[Block]:
        return self.blocks(group_calls(events))

    def fits(self, events: Sequence[Event], room: int) -> bool:
        return all((room := room - block.tokens) >= 0 for block in self.newest_first(events))

    def blocks(self, groups: Sequence[Group]) -> Iterator[Block]:
        """One block for each group, newest first, rendered only as far back as the caller reads."""
        ids = dict(self._ids(groups))
        for group in reversed(groups):
            block = self._block(group, ids[group.first])
            if (group.linked or group.lost_link) and block.data is None and self._is_own(group):
                linked = [(other, self._block(other, ids.get(other.first, Ids()))) for other in group.linked or [group]]
                if any(other.lost_link or its.data is not None for other, its in linked):
                    is_cut = any(its.is_cut for _, its in linked)
                    block = self._group_as_data(group)
                    block = block._replace(is_cut=block.is_cut or is_cut, is_unlinked=True)
            yield block

    def forget_before(self, cut: int) -> None:
        self._blocks = {key: block for key, block in self._blocks.items() if block.position > cut}

    def forget_from(self, position: int) -> None:
        """Once the events from a position on may read differently."""
        self._blocks = {key: block for key, block in self._blocks.items() if _last_of(block) < position}

    def note(self, note: Note) -> Block:
        if note.position not in self._blocks:
            text = f"[memstore] Noted: {describe_note(note)}"
            is_whole = fits(text, self.caps.group, self._count)
            text = text if is_whole else f"[memstore] Noted, and too long to show: {name_note(note)}"
            block = block_of(note.position, [data_message(text)], self.settings)
            self._blocks[note.position] = block._replace(is_cut=not is_whole, data=text, note=note.position)
        return self._blocks[note.position]

    def _ids(self, groups: Sequence[Group]) -> Iterator[tuple[int, Ids]]:
        """Replace the ids that the provider would refuse. Only chat messages may reuse one in a later turn."""
        if (need := DIALECTS[self._format].call_ids) == "not needed":
            yield from ((group.first, Ids(tuple(pair.call.id for pair in group.pairs))) for group in groups)
            return
        used, items = set[str](), set[str]()
        is_valid = _VALID_ID[self._format].fullmatch
        for group in groups:
            if need == "unique in a turn":
                used.clear()
            ids = []
            for index, pair in enumerate(group.pairs):
                given = pair.call.id
                ids.append(given if is_valid(given) and given not in used else f"call_{pair.caller.ref}_{index}")
                used.add(ids[-1])
            own = responses.item_ids(group) if self._format == RESPONSES else []
            yield group.first, Ids(tuple(ids), len({*own} - items) < len(own))
            items.update(own)

    def _block(self, group: Group, ids: Ids) -> Block:
        answers = tuple(pair.answer.position if pair.answer else 0 for pair in group.pairs)
        key = (group.first, group.last, len(group.events), len(group.orphans), bool(group.linked), ids, answers)
        if (block := self._blocks.get(key)) is None:
            block = self._render(group, ids)
            if block.is_changed and not block.is_cut:
                logged = sum(event.parsed.tokens(self._count) for event in group.every_event if event.role != "system")
                block = block._replace(lost_tokens=max(0, logged - block.tokens - block.thinking_tokens))
            late = tuple(filter(None, answers)) if group.is_late else ()
            block = self._blocks[key] = block._replace(late=late)
        return block

    def _is_own(self, group: Group) -> bool:
        parts: list[Parsed | Result] = [*(event.parsed for event in group.events), *group.orphans]
        return any(self._format in part.valid_for for part in parts)

    def _render(self, group: Group, ids: Ids) -> Block:
        event = group.events[0]
        if event.role == "system" and not (event.parsed.stays_in_place and self.settings.is_named):
            return Block(event.position, [], "", 0)  # those that stand open the context
        is_lone = event.role in ("system", "observation")
        when = stamp(event.micros, self.settings.zone) if self._format == TEXT else ""
        turn = turn_of(group, ids.calls, when)
        if group.linked and group.orphans and self._format == ANTHROPIC:
            pieces = anthropic.later_results(event, group.orphans)
        elif is_lone or group.orphans:
            # Such an item goes back to its own provider, and so does the output of what that provider ran itself.
            original = own_form(group.orphans[0] if group.linked and group.orphans else event.parsed, self._format)
            pieces = [Piece(event.position, original)] if original and (is_lone or group.linked) else None
        else:
            pieces = FORMATTERS[self._format].pieces(turn)
        if pieces and ids.repeats_an_item:
            pieces = responses.without_ids(pieces)
        if pieces is None:
            return self._group_as_data(group)._replace(is_repaired=bool(group.pairs or group.orphans))
        block = self._as_messages(group, turn, pieces)
        return block or self._group_as_data(group)._replace(is_cut=True)

    def _as_messages(self, group: Group, turn: Turn, pieces: list[Piece]) -> Block | None:
        """Cut the largest pieces until the group fits. None if they cannot be, or would be too short to read."""
        has_page = any(is_memory_answer(pair.result.text) for pair in group.pairs if pair.result)
        most = self.caps.largest if has_page else self.caps.group
        size = bounded(self._count, most)
        is_signed = group.events[0].parsed.is_signed
        has_placeholder = sum(piece.is_changed for piece in pieces) and any(a.is_missing for a in turn.answers)
        ends_in_data = bool(has_placeholder or (group.is_late and self._format != RESPONSES))
        most -= self._reply_tokens if ends_in_data else 0
        read = _parser_knowing(group)
        parsed = [read(without_thinking(piece.message) if is_signed else piece.message) for piece in pieces]
        sizes, own_caps, room = [one.tokens(size) for one in parsed], [*map(self._cap, parsed)], most
        while True:
            level = water_level(list(map(min, sizes, own_caps)), room)
            limits = [min(level, cap) for cap in own_caps]
            over = [index for index, limit in enumerate(limits) if sizes[index] > limit]
            if room < LEAST_MESSAGE or (over and level < LEAST_MESSAGE):
                return None
            shown = list(pieces)
            for index in over:
                position, message, is_changed = pieces[index]
                shorter = shrink(message, limits[index], f"e{position}", self._count, self._format)
                # A provider wants a call back with whatever it signed or reasoned beside it.
                is_sealed = is_signed or parsed[index].unread or parsed[index].hidden_tokens
                if not is_sealed and parse(shorter).calls != parsed[index].calls:
                    return None  # a model copies its own calls, cut marks and all
                shown[index] = Piece(position, shorter, is_changed)
            block = block_of(group.first, FORMATTERS[self._format].join(shown, turn), self.settings, is_signed, read)
            if block.tokens <= most:
                break
            room = min(room * 9 // 10, room * most // block.tokens)
        cut = {piece.position for piece, whole in zip(shown, pieces, strict=True) if piece != whole}
        extracted = cut | {*self._lossy(turn, pieces)}
        is_renamed = {pair.call.id for pair in group.pairs} != {answer.call.id for answer in turn.answers}
        is_all_there = len(pieces) == len(turn.messages) + len(turn.answers)
        return block._replace(
            tokens=block.tokens + (self._reply_tokens if ends_in_data else 0),
            shown=tuple({event.position for event in group.every_event} - extracted),
            extracted=tuple(extracted),
            is_cut=bool(cut),
            is_changed=is_renamed or group.is_late or not is_all_there or any(piece.is_changed for piece in pieces),
            is_repaired=ends_in_data,
            continues=len(group.events[0].results) > len(group.orphans),
            ends_in_data=ends_in_data,
        )

    def _cap(self, piece: Parsed) -> int:
        """Half a call, an image, a sealed thought or a page of memory is no use, so these may take more room."""
        if any(is_memory_answer(result.text) for result in piece.results):
            return self.caps.page or self.caps.message
        has_extras = piece.calls or piece.every_attachment or piece.hidden_tokens
        return self.caps.user if has_extras or piece.role == "user" else self.caps.message

    def _lossy(self, turn: Turn, pieces: list[Piece]) -> Iterator[int]:
        """The events of which the format cannot carry a part."""
        kept = {piece.position for piece in pieces if not piece.is_changed}
        for position, message in turn.messages:
            start = "" if DIALECTS[self._format].takes_image_links else "data:"
            can_go = all(item.url and item.url.startswith(start) for item in message.media)
            keeps_media = message.role == "user" and self._format != TEXT and can_go
            loses = message.reasoning or (message.media and not keeps_media)
            if loses and position not in kept:
                yield position
        yield from (a.position for a in turn.answers if a.result.media and not own_form(a.result, self._format))

    def _group_as_data(self, group: Group) -> Block:
        most = (
            self.caps.group
            if group.events[0].role in ("user", "assistant") and not group.orphans
            else self.caps.message
        )
        room = min(most, self.caps.group - self._reply_tokens) - MESSAGE_FRAMING
        content, is_cut = quote_group(group, room, self._count)
        events = group.every_event
        is_partial = is_cut or any(one.parsed.unread or one.parsed.every_attachment for one in events)
        positions = tuple(event.position for event in events)
        block = block_of(group.first, [data_message(content)], self.settings)
        block = block._replace(tokens=block.tokens + self._reply_tokens, data=content, is_cut=is_cut, is_changed=True)
        return block._replace(extracted=positions) if is_partial else block._replace(shown=positions)


def _parser_knowing(group: Group) -> Callable[[Json], Parsed]:
    """Most messages are sent as the very objects that their events were parsed into."""
    known = {id(event.parsed.original): event.parsed for event in group.events if not event.results}
    for pair in group.pairs:
        if pair.answer and pair.result and pair.answer.parsed.original is None:  # the result is all of its message
            known[id(pair.result.original)] = pair.answer.parsed
    return lambda message: known.get(id(message)) or parse(message)


def _last_of(block: Block) -> int:
    return max((block.position, *block.shown, *block.extracted))


class Tail:
    """The events after a fold's cut that stand. Groups that are complete are settled, and are not looked at again."""

    def __init__(self, recent: Recent) -> None:
        self._recent, self._format = recent, recent.settings.format
        self.events: list[Event] = []
        self.instructions: list[Event] = []  # those of the events that have the system role
        self._unsettle()

    def _unsettle(self) -> None:
        self._settled: list[Block] = []
        self._settled_events = self._settled_tokens = 0
        self._settled_ids: set[str] = set()  # a later group with one of these is rendered differently

    def extend(self, events: Iterable[Event]) -> None:
        new = list(events)
        self.events += new
        self.instructions += [event for event in new if event.role == "system"]

    def blocks(self, room: int, may_cut: bool, pending: Sequence[Event] = ()) -> list[Block] | None:
        """One for each group, in order. None if they do not fit, or if `pending` events would not go as they are."""
        groups = group_calls([*self.events[self._settled_events :], *pending])
        if self._settled_events and any(map(self._reaches_back, groups)):
            self._unsettle()
            groups = group_calls([*self.events, *pending])
        # The positions of pending events are made up, so nothing may remember or cite them.
        recent = Recent(self._recent.settings, self._recent.caps) if pending else self._recent
        blocks, room = [], room - self._settled_tokens
        for block in recent.blocks(groups):
            if (room := room - block.tokens) < 0 or (block.is_cut and not may_cut):
                return None
            if pending and _last_of(block) >= pending[0].position and (block.is_cut or block.is_changed):
                return None
            blocks.append(block)
        blocks.reverse()
        found = self._settled + blocks
        if len(groups) > 1 and not pending and (complete := boundaries(groups)[-1]):
            self._settle(groups[:complete], blocks[:complete], groups[complete].first)
        return found if room >= 0 else None

    def _settle(self, groups: list[Group], blocks: list[Block], before: int) -> None:
        self._settled += blocks
        self._settled_tokens += sum(block.tokens for block in blocks)
        while self.events[self._settled_events].position < before:
            self._settled_events += 1
        for group in groups:
            self._settled_ids.update(result.id for result in group.orphans)
            if DIALECTS[self._format].call_ids == "unique":
                self._settled_ids.update(pair.call.id for pair in group.pairs)
            if self._format == RESPONSES:
                self._settled_ids.update(responses.item_ids(group))

    def _reaches_back(self, group: Group) -> bool:
        """Whether it may belong with a settled group, or clash with one."""
        if group.orphans or any(event.parsed.needs for event in group.events):
            return True
        ids = [pair.call.id for pair in group.pairs] + (responses.item_ids(group) if self._format == RESPONSES else [])
        return not self._settled_ids.isdisjoint(ids) or any(_MADE_ID.fullmatch(given) for given in ids)

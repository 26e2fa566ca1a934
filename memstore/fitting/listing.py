"""A caller's latest list. A loop hands over the same messages again, so each is read only once."""

import itertools
import json
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from memstore.errors import InvalidInput
from memstore.fitting.compacted import compaction_in
from memstore.fitting.matching import Listed
from memstore.fitting.timeline import CALLER_ID
from memstore.model.cache_marks import marks_in
from memstore.model.checks import MAX_BATCH
from memstore.model.identity import identify
from memstore.model.messages import ANTHROPIC, GEMINI, OPENAI, Json, is_instruction, is_langchains, is_message
from memstore.model.parts import is_content
from memstore.model.records import Entry
from memstore.recording.events import check_entry
from memstore.recording.recorder import Recorder
from memstore.storage.writer import NewEvent


class Frozen(dict[str, Any]):
    """A message of plain data that nobody changes, so that no copy of it is needed."""


class Known(NamedTuple):
    """What an adapter knows of a message."""

    id: str | None = None
    is_error: bool | None = None
    origin: str | None = None
    meta: Json | None = None


class _Item(NamedTuple):
    copy: Json  # since the caller may change its own in place
    hashed: int
    size: int
    listed: Listed | None  # None for an instruction
    is_marked: bool = False  # for the provider's cache
    compaction: Json | None = None


class Listing:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.messages: list[Json] = []  # all of the list, as plain data
        self.listed: list[Listed] = []  # without the instructions
        self.instructions: list[tuple[int, Json]] = []  # each with the number of other messages before it
        self._items: list[_Item] = []
        self._known: Sequence[Known] = ()

    def read(self, given: object, known: Sequence[Known], format: str | None) -> None:
        """Take a new list, or raise `InvalidInput`."""
        messages = _checked_list(given)
        items = self._read_items(messages)
        _check_roles(messages, format)
        self.messages, self._items, self._known = messages, items, known
        if known:
            pairs = zip(items, known, strict=True)
            self.listed = [Listed(item.listed.identity, one.id) for item, one in pairs if item.listed]
        else:
            self.listed = [item.listed for item in items if item.listed]
        places = [at for at, item in enumerate(items) if not item.listed]
        self.instructions = [(at - before, messages[at]) for before, at in enumerate(places)]

    @property
    def marked(self) -> list[tuple[int, Json]]:
        """Those of the `listed` that have cache marks, by index."""
        return [(at, item.copy) for at, item in enumerate(one for one in self._items if one.listed) if item.is_marked]

    @property
    def compaction(self) -> Json | None:
        """The provider's last one."""
        return next(filter(None, map(operator.attrgetter("compaction"), reversed(self._items))), None)

    def estimate_bytes(self) -> int:
        return 1000 * len(self._items) + sum(map(operator.attrgetter("size"), self._items))

    def index_of(self, at: int) -> int:
        """Among all the messages, of one of the `listed`."""
        return at + sum(before <= at for before, _ in self.instructions)

    def event(self, at: int, now: int, meta: Json, origin: str | None = None) -> NewEvent:
        """One of the `listed`, ready to log."""
        at = self.index_of(at)
        known = self._known[at] if self._known else Known()
        meta = ({} if known.id is None else {CALLER_ID: known.id}) | (known.meta or {}) | meta
        entry = Entry(self._items[at].copy, meta=meta or None, is_error=known.is_error)
        return check_entry(self._recorder, entry, now, known.origin or origin)

    def _read_items(self, messages: list[Any]) -> list[_Item]:
        """Also turns the messages into plain data, in place."""
        earlier, items = self._items, self._items[: len(messages)]
        copies = [item.copy for item in items]
        others = [*itertools.compress(itertools.count(), map(operator.is_not, messages, copies))]
        changed = [at for at in others if messages[at] != copies[at]]
        shift, places = 0, dict[int, int]()  # a caller that trims moves its messages forward
        for at in [*changed, *range(len(items), len(messages))]:
            if shift and 0 <= at + shift < len(earlier) and messages[at] == earlier[at + shift].copy:
                items[at : at + 1] = [earlier[at + shift]]
                continue
            text = self._checked(messages[at], at)
            copy, places = json.loads(text), places or {old.hashed: index for index, old in enumerate(earlier)}
            if (index := places.get(hash(text))) is not None and earlier[index].copy == copy:
                items[at : at + 1], shift = [earlier[index]], index - at
            else:
                copy = _sharing_texts(copy, messages[at]) if messages[at] == copy else copy
                items[at : at + 1] = [self._item(copy, text)]
            messages[at] = messages[at] if messages[at] == copy else json.loads(text)
        return items

    def _checked(self, message: object, at: int) -> str:
        """The message as JSON, before redaction."""
        try:
            if isinstance(message, str) or not (is_message(message) or hasattr(message, "model_dump")):
                raise InvalidInput(f"a message is a dict with a role or a type, not {message!r:.60}")
            return check_entry(Recorder(self._recorder.log), Entry(message), 0).message
        except InvalidInput as error:
            raise InvalidInput(f"item {at} of the history: {error}") from None

    def _item(self, copy: Json, text: str) -> _Item:
        if is_instruction(copy):
            return _Item(copy, hash(text), len(text), None)
        masked = self._recorder.masked(text, is_json=True)
        identity = identify(copy if masked == text else json.loads(masked))
        return _Item(copy, hash(text), len(text), Listed(identity), bool(marks_in(copy)), compaction_in(copy))


def _sharing_texts(copy: Any, equal: Any) -> Any:
    """A string cannot change, so the copy need not hold a second one."""
    if isinstance(equal, Frozen):
        return equal
    if isinstance(equal, dict):
        return {key: _sharing_texts(value, equal[key]) for key, value in copy.items()}
    if type(equal) is list:
        return [*map(_sharing_texts, copy, equal)]
    return equal if type(equal) is str else copy


def _checked_list(given: object) -> list[Any]:
    if isinstance(given, str | bytes | dict) or hasattr(given, "model_dump") or not isinstance(given, Iterable):
        raise InvalidInput(f"the history must be a list of messages, not {given!r:.60}")
    messages = list(given)
    if len(messages) > MAX_BATCH:
        raise InvalidInput(f"a history holds at most {MAX_BATCH:,} messages")
    return messages


def _check_roles(messages: list[Json], format: str | None) -> None:
    for at in [at for at, message in enumerate(messages) if "role" not in message]:
        if is_langchains(messages[at]):
            raise InvalidInput(f"item {at} of the history is LangChain's; pass convert_to_openai_messages(messages)")
        if format in (OPENAI, ANTHROPIC) or (format == GEMINI and not is_content(messages[at])):
            raise InvalidInput(f"item {at} of the history has no role; for Responses items, pass format='responses'")

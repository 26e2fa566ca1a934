"""A caller's latest list. A loop hands over the same messages again, so each is read only once."""

import itertools
import json
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from memstore.errors import InvalidInput
from memstore.fitting.compacted import compaction_in
from memstore.fitting.timeline import CALLER_ID
from memstore.model.cache_marks import marks_in
from memstore.model.checks import MAX_BATCH
from memstore.model.identity import Identity, digest_of, identify
from memstore.model.messages import DIALECTS, Json, is_instruction, is_langchains, is_message
from memstore.model.records import Entry
from memstore.recording.events import check_entry
from memstore.recording.recorder import Recorder
from memstore.storage.writer import NewEvent


class Frozen(dict[str, Any]):
    """A message of plain data that nobody changes, so that no copy of it is needed."""

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self)

    @cached_property
    def identity(self) -> Identity:
        return identify(self, self.digest)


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
    identity: Identity | None  # None for an instruction
    is_marked: bool  # for the provider's cache
    has_compaction: bool


class Listing:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._items = recorder, list[_Item]()

    def read(self, given: object, known: Sequence[Known], format: str | None) -> None:
        """Take a new list, or raise `InvalidInput`."""
        if isinstance(given, str | bytes | dict) or hasattr(given, "model_dump") or not isinstance(given, Iterable):
            raise InvalidInput(f"the history must be a list of messages, not {given!r:.60}")
        if len(messages := list[Any](given)) > MAX_BATCH:
            raise InvalidInput(f"a history holds at most {MAX_BATCH:,} messages")
        items = self._read_items(messages)
        _check_roles(messages, format)
        self.messages: list[Json] = messages  # all of the list, as plain data
        self.listed = [item.identity for item in items if item.identity]  # without the instructions
        self.places = [at for at, item in enumerate(items) if item.identity]  # of the `listed`, among the messages
        self.ids = {at: one for at, place in enumerate(self.places if known else ()) if (one := known[place].id)}
        self.marked = [(at, items[place].copy) for at, place in enumerate(self.places) if items[place].is_marked]
        others = [at for at, item in enumerate(items) if not item.identity]
        self.instructions = [(at - count, messages[at]) for count, at in enumerate(others)]  # after so many `listed`
        self.has_compaction = any(map(operator.attrgetter("has_compaction"), items))
        self._items, self._known = items, known

    def last_turn(self) -> int:
        """The index of the last reply, which may be several items, or else of the last message."""
        listed = self.listed
        replies = (at for at in reversed(range(len(listed))) if listed[at].role == "assistant")
        return next((at for at in replies if not at or listed[at - 1].role != "assistant"), len(listed) - 1)

    def estimate_bytes(self) -> int:
        return 1000 * len(self._items) + sum(map(operator.attrgetter("size"), self._items))

    def event(self, at: int, now: int, meta: Json, origin: str | None = None) -> NewEvent:
        """One of the `listed`, ready to log."""
        known = self._known[self.places[at]] if self._known else Known()
        meta = ({} if known.id is None else {CALLER_ID: known.id}) | (known.meta or {}) | meta
        entry = Entry(self._items[self.places[at]].copy, meta=meta or None, is_error=known.is_error)
        return check_entry(self._recorder, entry, now, known.origin or origin)

    def _read_items(self, messages: list[Any]) -> list[_Item]:
        """Also turns the messages into plain data, in place."""
        items = self._items[: len(messages)]
        changed = [*itertools.compress(itertools.count(), map(operator.ne, messages, [item.copy for item in items]))]
        earlier = {item.hashed: item for item in self._items[changed[0] :]} if changed else {}  # they may have moved
        for at in [*changed, *range(len(items), len(messages))]:
            copy = json.loads(text := self._checked(messages[at], at))
            if messages[at] != copy:
                messages[at] = json.loads(text)
            elif isinstance(messages[at], Frozen):
                copy = messages[at]
            item = earlier.get(hash(text))
            items[at : at + 1] = [item if item and item.copy == copy else self._item(copy, text)]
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
        masked = self._recorder.masked(text, is_json=True)
        stored = copy if masked == text else json.loads(masked)
        identity = None if is_instruction(copy) else stored.identity if isinstance(stored, Frozen) else identify(stored)
        return _Item(copy, hash(text), len(text), identity, bool(marks_in(copy)), bool(compaction_in(copy)))


def _check_roles(messages: list[Json], format: str | None) -> None:
    for at in [at for at, message in enumerate(messages) if "role" not in message]:
        if is_langchains(messages[at]):
            raise InvalidInput(f"item {at} of the history is LangChain's; pass convert_to_openai_messages(messages)")
        if format and not DIALECTS[format].is_listable(messages[at]):
            raise InvalidInput(f"item {at} of the history has no role; for Responses items, pass format='responses'")

"""What a caller asks of a context."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.cache_marks import marks_in
from memstore.model.checks import to_json
from memstore.model.messages import DIALECTS, OPENAI, Json
from memstore.model.records import portable_json
from memstore.storage.queries.contexts import Delivery

AsOf = int | datetime | str | None


@dataclass(frozen=True)
class CallersParts:
    """The caller's own parts of a model request, as plain JSON data. They count toward the budget and are never cut."""

    tools: Sequence[Json] = ()
    # System, developer and tool-list items, each with the position of the event that it follows, or 0 if it leads.
    # None if the caller keeps no list: the session's logged instructions then open the context.
    instructions: Sequence[tuple[int, Json]] | None = None
    system: str | list[Json] | None = None  # beside the list, in every format but openai
    adds_logged: bool = False  # whether the session's logged instructions follow the caller's, as the pins do
    # The caller's list, if it holds the whole session. It is the answer whenever nothing has to be added or cut.
    whole: list[Json] | None = None
    marked: Sequence[tuple[int, Json]] = ()  # the list's other messages that have cache marks, after their positions
    cache_control: Json | None = None  # the request's own, which counts as its last mark
    cache_mark: Json | None = None  # a mark whose place is not known, which goes on the last message sent

    @property
    def newest_mark(self) -> Json | None:
        return next(reversed(marks_in([message for _, message in self.marked])), self.cache_mark)

    @property
    def asks_for_an_hour(self) -> bool:
        mark = self.cache_control or self.newest_mark
        return isinstance(mark, dict) and mark.get("ttl") == "1h"

    @property
    def sends_logged(self) -> bool:
        return self.instructions is None or self.adds_logged


@dataclass(frozen=True, kw_only=True)
class ContextRequest(CallersParts):
    """All the arguments of one context."""

    session: str
    budget: int
    format: str = OPENAI
    group: str | None = None
    model: str | None = None  # if the caller says which is asked, and so passes all that it will be sent
    as_of: AsOf = None
    max_message_tokens: int | None = None
    recall: str | None = None
    reserved: int = 0  # taken from the budget for a query's evidence
    # `SessionMoved` is raised if the session has an event or a retraction after this position.
    unchanged_since: int | None = None
    # It gets the context's record instead of the log, for a caller that may not send the context to a model.
    deliver: Callable[[Delivery], object] | None = None
    flags: tuple[str, ...] = ()  # for that record, of what the caller will change


def read_tools(tools: object) -> list[Json]:
    """A request's tool definitions, as plain data."""
    if tools is None:
        return []
    if isinstance(tools, str | bytes | dict) or not isinstance(tools, Iterable):
        raise InvalidInput(f"tools must be a list of the request's tool definitions, not {tools!r:.60}")
    listed: list[Json] = json.loads(portable_json(to_json(list(tools), "the list of tools")))
    for tool in listed:
        if not isinstance(tool, dict):
            raise InvalidInput(f"each tool must be a definition, as the request gives it, not {tool!r:.60}")
    return listed


def read_system(system: object, format: str) -> str | list[Json] | None:
    """A request's instructions beside its list, as plain data."""
    if system is not None and (format not in DIALECTS or DIALECTS[format].system == "in the list"):
        raise InvalidInput(f"the {format} format has no `system` beside the list; put a system message in it")
    if isinstance(system, str | None):
        return system
    blocks: list[Any] = json.loads(to_json(list(system), "system")) if isinstance(system, list | tuple) else [None]
    if not all(isinstance(block, dict) for block in blocks):
        raise InvalidInput(f"system must be a string or a list of blocks, not {system!r:.60}")
    return blocks

"""The OpenAI Agents SDK: a session, a filter that holds every model call to a budget, and the memory tools."""

import asyncio
import itertools
import threading
from collections.abc import Iterator
from typing import Any

import memstore.session
from memstore.context.board import Board, scopes_of
from memstore.context.formats.turn import data_message
from memstore.context.system import describe_pins
from memstore.errors import InvalidInput, missing_extra
from memstore.integrations.budget import fit
from memstore.model.checks import check_count
from memstore.model.messages import parse
from memstore.model.records import Event
from memstore.model.text import quoted
from memstore.recording.notes import retract
from memstore.storage.reader import Reader

try:
    from agents import FunctionTool, SessionSettings, Tool
    from agents.run import CallModelData, ModelInputData
except ImportError as error:
    raise missing_extra("agents", error) from error

__all__ = ["Session"]

_PAGE = 64


class Session:
    """Pass it to a run as `session=`, and its `call_model_input_filter` in the `RunConfig`."""

    session_settings: SessionSettings | None = None

    def __init__(self, session: memstore.session.Session, budget: int) -> None:
        if not isinstance(session, memstore.session.Session):
            raise InvalidInput(f"pass a session, as in store.session('name'), not {session!r:.40}")
        self.session_id = session.name
        self._session, self._budget, self._log = session, check_count(budget, "the budget"), session._services.log
        self._retracting = threading.Lock()
        self._is_used = False

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """The newest items exactly as they were added, oldest first."""
        self._is_used = True
        return await asyncio.to_thread(lambda: [_item(event) for event in self._newest(limit)[::-1]])

    async def add_items(self, items: list[Any]) -> None:
        self._is_used = True
        await self._session.aio.log_many(items)

    async def pop_item(self) -> Any:
        """Take the newest item out of the history and later contexts. It stays in the log."""
        return await asyncio.to_thread(self._retract, everything=False)

    async def clear_session(self) -> None:
        """Take every item out of the history and later contexts. They stay in the log, and pins stay in force."""
        await asyncio.to_thread(self._retract, everything=True)

    async def call_model_input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """The instructions, the pins and the session's context, together within the budget."""
        if not self._is_used:
            raise InvalidInput("the filter reads what the run saves, so also pass this object as session=")
        return await asyncio.to_thread(self._filter, data.model_data)

    def tools(self, scope: str = "session") -> list[Tool]:
        """The memory tools, for `Agent(tools=...)`."""
        tools = self._session.tools("anthropic", scope)

        def function_tool(name: str, description: str, input_schema: dict[str, Any]) -> FunctionTool:
            async def invoke(context: object, arguments: str) -> str:
                return await asyncio.to_thread(tools.call, name, arguments)

            return FunctionTool(name, description, input_schema, invoke, strict_json_schema=False)

        return [function_tool(**definition) for definition in tools.definitions]

    def _filter(self, given: ModelInputData) -> ModelInputData:
        items: list[Any] = given.input
        if not items or self._holds(items[-1]):
            prompt = fit(self._session, self._budget, given.instructions or "", "responses")
            pins, items = prompt.pins, list[Any](prompt.messages)
        else:  # an agent that runs as a tool inherits the filter, but its conversation is not this session's
            pins = describe_pins(self._session.state().pins)
        return ModelInputData(items, "\n\n".join(filter(None, [given.instructions, pins])) or None)

    def _holds(self, item: dict[str, Any]) -> bool:
        """Whether the item is among the last ones saved. The runner may have dropped ids from either."""
        wanted = parse(item)
        identity = wanted.role, wanted.text, item.get("call_id")
        saved = (_item(event) for event in self._newest(_PAGE))
        return any(((found := parse(other)).role, found.text, other.get("call_id")) == identity for other in saved)

    def _newest(self, limit: int | None) -> list[Event]:
        with self._log.read() as reader:
            return list(itertools.islice(self._backwards(reader), None if limit is None else max(limit, 0)))

    def _backwards(self, reader: Reader) -> Iterator[Event]:
        upto = reader.counter("position")
        board = Board(scopes_of(self.session_id, None)).advance(reader, upto)
        cleared = max((last for first, last in board.retracted if first == 1), default=0)
        while page := reader.last_events(self.session_id, cleared, upto, _PAGE):
            yield from board.keep(reversed(page))
            upto = page[0].position - 1

    def _retract(self, everything: bool) -> Any:
        with self._retracting:
            for event in self._newest(1):
                first = 1 if everything else event.position
                retract(self._session._recorder, self._session._target, first, event.position)
                return _item(event)
        return None


def _item(event: Event) -> dict[str, Any]:
    message = event.message
    return message if isinstance(message, dict) else data_message(f"[memstore] observation:{quoted(event.text)}")

"""The OpenAI Agents SDK: a session, a filter that holds every model call to a budget, and the memory tools."""

import asyncio
import itertools
import json
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import memstore.session
from memstore.context.formats.turn import data_message
from memstore.context.receipt import Context
from memstore.context.request import ContextRequest, read_tools
from memstore.context.system import describe_pins
from memstore.errors import InvalidInput, missing_extra
from memstore.fitting.fitter import History
from memstore.fitting.listing import Known
from memstore.model.authorship import AGENT
from memstore.model.checks import check_count, check_recall
from memstore.model.choices import Recall, ScopeKind
from memstore.model.identity import digest_of
from memstore.model.messages import MESSAGE_FRAMING, RESPONSES, is_instruction, parse
from memstore.model.records import Event
from memstore.model.retractions import Retractions
from memstore.model.scopes import Scope
from memstore.model.text import quoted
from memstore.recording.recorder import Target
from memstore.session import parts_of
from memstore.storage.queries.base import fingerprint
from memstore.storage.reader import END, Reader
from memstore.visibility import group_of

try:
    from agents import (
        Agent,
        FunctionTool,
        Handoff,
        ModelResponse,
        RunContextWrapper,
        RunHooks,
        SessionSettings,
        Tool,
        handoff,
    )
    from agents.models import get_default_model
    from agents.models.openai_responses import Converter
    from agents.run import CallModelData, ModelInputData
except ImportError as error:
    raise missing_extra("agents", error) from error

__all__ = ["Session"]

_PAGE = 64
_OBSERVATION = "[memstore] observation:"


class Session:
    """Pass it to a run as `session=`, its `call_model_input_filter` in the `RunConfig`, and its `hooks` as `hooks=`."""

    session_settings: SessionSettings | None = None

    def __init__(
        self, session: memstore.session.Session, budget: int, *, count_tools: bool = False, recall: Recall | None = None
    ) -> None:
        if not isinstance(session, memstore.session.Session):
            raise InvalidInput(f"pass a session, as in store.session('name'), not {session!r:.40}")
        self.session_id = session.name
        self._session, self._budget, self._count_tools = session, check_count(budget, "the budget"), count_tools
        self._recall = check_recall(recall)
        self._services, self._target = parts_of(session)
        self._log = self._services.log
        self._retracting = threading.Lock()
        self._is_used = False
        # The agents that a handoff may have reached since the user's last message, or None if that was not seen.
        # The session cannot tell, since a handoff's filter may keep the handoff itself out of it.
        self._handed_to: set[str] | None = None
        self.hooks: RunHooks[Any] = _UsageHooks(session)

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """The newest items exactly as they were added, oldest first."""
        self._is_used = True
        return await asyncio.to_thread(lambda: [_item(event) for event in self._newest(limit)[::-1]])

    async def add_items(self, items: list[Any]) -> None:
        self._is_used = True
        await self._session.aio.log_many(items)
        if any(isinstance(item, dict) and item.get("role") == "user" for item in items):
            self._handed_to = set()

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
        tools = await _definitions(data) if self._count_tools else []
        fitted = await asyncio.to_thread(self._filter, data.model_data, data.agent.name, tools)
        if self._handed_to is not None:
            self._handed_to |= {one.agent_name if isinstance(one, Handoff) else one.name for one in data.agent.handoffs}
        return fitted

    def tools(self, scope: ScopeKind = "session") -> list[Tool]:
        """The memory tools, for `Agent(tools=...)`."""
        tools = self._session.tools("anthropic", scope)

        def function_tool(name: str, description: str, input_schema: dict[str, Any]) -> FunctionTool:
            async def invoke(context: object, arguments: str) -> str:
                return await tools.acall(name, arguments)

            return FunctionTool(name, description, input_schema, invoke, strict_json_schema=False)

        return [function_tool(**definition) for definition in tools.definitions]

    def _filter(self, given: ModelInputData, agent: str, tools: list[Any]) -> ModelInputData:
        items = [item for item in list[Any](given.input) if not _is_observation(item)]
        asked = ContextRequest(
            session=self.session_id,
            group=self._target.group,
            budget=self._budget,
            format=RESPONSES,
            system=given.instructions or "",
            tools=read_tools(tools),
        )
        adds_logged = not any(map(is_instruction, items))  # else the input has brought them along
        logged = replace(asked, adds_logged=adds_logged, recall=self._recall)
        was_handed = agent in (self._handed_to or ())
        may_trim = self._handed_to is not None and not was_handed
        if context := self._services.fitter.fit_logged(self._target, History(items), logged, may_trim):
            return _input_of(context, items)
        return self._filter_apart(given.input, asked, agent if was_handed else None)

    def _filter_apart(self, items: list[Any], asked: ContextRequest, handed_to: str | None) -> ModelInputData:
        """For an input that is not this session: what a handoff's filter left, or that of an agent run as a tool.

        It gets no recall, which would quote what was kept from it.
        """
        with self._services.views.hold(self.session_id, self._target.group) as view, view.read(self._log) as reader:
            group, pins = view.group, list(view.notes(reader).pins.values())
        count, instructions = self._services.assembler.count, _join(str(asked.system), describe_pins(pins))
        size = sum(parse(item).tokens(count) for item in items) + count(json.dumps(asked.tools, default=str))
        if size + count(instructions) + MESSAGE_FRAMING <= self._budget:
            return ModelInputData(items, instructions or None)
        own_pins = describe_pins([pin for pin in pins if pin.scope == Scope.session(self.session_id)])
        target = Target(f"{self.session_id}/agent-{_name_of(items, handed_to)}", group)
        known = [Known(origin=AGENT if item.get("role") == "user" and not handed_to else None) for item in items]
        asked = replace(asked, session=target.name, group=group, system=_join(str(asked.system), own_pins))
        return _input_of(self._services.fitter.fit(target, History(items, known, "nothing"), asked), items)

    def _newest(self, limit: int | None) -> list[Event]:
        with self._log.read(self.session_id) as reader:
            group_of(reader, self.session_id, self._target.group)  # a wrong one is refused
            return list(itertools.islice(self._backwards(reader), None if limit is None else max(limit, 0)))

    def _backwards(self, reader: Reader) -> Iterator[Event]:
        retracted, upto = Retractions.read(reader, self.session_id), END
        for first, last in [*(out for out in reversed(retracted) if retracted.cover(*out)), (0, 0)]:
            while page := reader.last_events(self.session_id, last, upto, _PAGE):
                yield from reversed([*retracted.keep(page)])
                upto = page[0].position - 1
            upto = first - 1

    def _retract(self, everything: bool) -> Any:
        with self._retracting:
            for event in self._newest(1):
                with self._log.read(self.session_id) as reader:
                    first = reader.events(self.session_id, limit=1)[0] if everything else event
                self._session.retract(f"{first.ref}-{event.ref}")
                return _item(event)
        return None


class _UsageHooks(RunHooks[Any]):
    def __init__(self, session: memstore.session.Session) -> None:
        self._session = session

    async def on_llm_end(self, context: object, agent: Agent[Any], response: ModelResponse) -> None:
        model, usage = getattr(agent.model, "model", agent.model) or get_default_model(), response.usage
        if usage.input_tokens or usage.output_tokens:
            tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
            tokens |= usage.input_tokens_details.model_dump()
            await self._session.aio.log_usage(model if isinstance(model, str) else "unknown", tokens)


async def _definitions(data: CallModelData[Any]) -> list[Any]:
    """The agent's tools and handoffs, as the Responses API is sent them."""
    tools = await data.agent.get_all_tools(RunContextWrapper(data.context))
    handoffs = [one if isinstance(one, Handoff) else handoff(one) for one in data.agent.handoffs]
    return Converter.convert_tools(tools, handoffs).tools


def _name_of(items: list[Any], handed_to: str | None) -> str:
    """The SDK names no run of an inner agent, so its input up to the first call does."""
    opening = next((items[: at + 1] for at, item in enumerate(items) if "call_id" in item), items)
    return fingerprint(handed_to or [digest_of(item).hex() for item in opening]).hex()[:16]


def _input_of(context: Context, given: list[Any]) -> ModelInputData:
    items, instructions = list[Any](context.messages), context.system
    if not instructions and items and items[0].get("role") == "system" and items[0] not in given:
        instructions = parse(items.pop(0)).content  # the pins, for an agent with no instructions of its own
    return ModelInputData(items, str(instructions) if instructions else None)


def _join(instructions: str, pins: str) -> str:
    return "\n\n".join(filter(None, [instructions, pins]))


def _item(event: Event) -> dict[str, Any]:
    message = event.message
    return message if isinstance(message, dict) else data_message(f"{_OBSERVATION}{quoted(event.text)}")


def _is_observation(item: dict[str, Any]) -> bool:
    return isinstance(item.get("content"), str) and item["content"].startswith(_OBSERVATION)

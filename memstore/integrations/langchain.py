"""LangChain: a middleware that holds every model call to a budget, and the memory tools."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from memstore.errors import InvalidInput, missing_extra
from memstore.integrations.budget import count, fit
from memstore.model.authorship import MACHINE
from memstore.model.checks import check_count
from memstore.model.messages import Json
from memstore.model.records import Entry
from memstore.recording.events import append, check_entry
from memstore.session import Session
from memstore.storage.reader import END, Reader
from memstore.storage.writer import fingerprint
from memstore.store import Store

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain_core.messages import (
        AIMessage,
        AnyMessage,
        HumanMessage,
        SystemMessage,
        ToolMessage,
        convert_to_messages,
        convert_to_openai_messages,
    )
    from langchain_core.tools import BaseTool, StructuredTool
    from langgraph.config import get_config
except ImportError as error:
    raise missing_extra("langchain", error) from error

__all__ = ["MemstoreMiddleware"]

_PAGE = 64


class MemstoreMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Logs the agent's messages, and gives the model the session's context in their place.

    Given a store instead of a session, it uses the session named by each run's `thread_id`.
    """

    def __init__(self, memory: Session | Store, budget: int) -> None:
        if not isinstance(memory, Session | Store):
            raise InvalidInput(f"pass a session or a store, not {memory!r:.40}")
        self._memory, self._budget = memory, check_count(budget, "the budget")

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._fit(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._fit, request))

    def after_agent(self, state: AgentState[Any], runtime: object) -> None:
        _log_new(self._session(), state["messages"])

    async def aafter_agent(self, state: AgentState[Any], runtime: object) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def memory_tools(self, scope: str = "session") -> list[BaseTool]:
        """The memory tools, for `create_agent(tools=...)`. Async agents run them on worker threads."""

        def tool(name: str, description: str, input_schema: Json) -> BaseTool:
            def call(**arguments: Any) -> str:
                return self._session().tools(scope=scope).call(name, arguments)

            return StructuredTool(name=name, description=description, args_schema=input_schema, func=call)

        any_session = self._memory if isinstance(self._memory, Session) else self._memory.session("any", "any")
        return [tool(**definition) for definition in any_session.tools("anthropic", scope).definitions]

    def _session(self) -> Session:
        if isinstance(self._memory, Session):
            return self._memory
        thread = get_config().get("configurable", {}).get("thread_id")
        if thread is None:
            raise InvalidInput("give the run config={'configurable': {'thread_id': ...}}, or the middleware a session")
        return self._memory.session(str(thread))

    def _fit(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        session, system, history = self._session(), request.system_message, request.state["messages"]
        _log_new(session, history)
        instructions = str(system.text) if system else ""
        prompt = fit(session, self._budget, instructions, "openai")
        # Providers want their reasoning back with the calls that it led to, and the chat form has no place for it.
        caller = next((m for m in reversed(history) if not isinstance(m, ToolMessage)), None)
        if isinstance(caller, AIMessage) and caller.tool_calls and (reasoning := _reasoning(caller)):
            needed = count(session, reasoning)
            if prompt.spare < needed < self._budget // 2:
                prompt = fit(session, self._budget - needed, instructions, "openai")._replace(spare=needed)
            caller = caller if needed <= prompt.spare else None
        messages: list[Any] = convert_to_messages(prompt.messages)
        if isinstance(caller, AIMessage) and caller.tool_calls:
            messages = [caller if _is_whole(message, caller) else message for message in messages]
        return request.override(messages=messages, system_message=_with_pins(system, prompt.pins))


def _reasoning(message: AIMessage) -> str:
    blocks = [block for block in message.content_blocks if block["type"] not in ("text", "tool_call")]
    return json.dumps(blocks, default=str) if blocks else ""


def _is_whole(message: object, original: AIMessage) -> bool:
    return isinstance(message, AIMessage) and (message.tool_calls, message.text.split()) == (
        original.tool_calls,
        original.text.split(),
    )


def _with_pins(system: SystemMessage | None, pins: str) -> SystemMessage | None:
    if not (system and pins):
        return SystemMessage(pins) if pins else system
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{pins}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": pins}]})


def _resent(reader: Reader, session: str, messages: Sequence[AnyMessage]) -> int:
    """How many of a run's opening messages repeat the session. Chat apps send it all again, and without the ids."""
    end = max((index for index, message in enumerate(messages[:-1], 1) if isinstance(message, AIMessage)), default=0)
    asked = next((message for message in reversed(messages[:end]) if isinstance(message, HumanMessage)), None)
    if asked is None:
        return 0
    wanted, upto = [("assistant", messages[end - 1]), ("user", asked)], END
    while page := reader.last_events(session, 0, upto, _PAGE):
        for parsed in (event.parsed for event in reversed(page)):
            if parsed.role == wanted[0][0] and parsed.content.split() != wanted.pop(0)[1].text.split():
                return 0
            if not wanted:
                return end
        upto = page[0].position - 1
    return 0


def _log_new(session: Session, history: Sequence[AnyMessage]) -> None:
    """Log the messages after the last one that the session has. The graph gives each an id."""
    recorder = session._recorder
    with recorder.log.read() as reader:
        new = list(
            itertools.takewhile(lambda m: not reader.key_position(fingerprint(session.name, m.id)), reversed(history))
        )[::-1]
        if len(new) == len(history):
            new = new[_resent(reader, session.name, new) :]
    now, events = recorder.log.now(), []
    for message in new:
        failed = True if isinstance(message, ToolMessage) and message.status == "error" else None
        origin = MACHINE if message.additional_kwargs.get("lc_source") else None  # such as another summariser's text
        for index, part in enumerate(convert_to_openai_messages([message])):
            key = f"{message.id}:{index}" if index else message.id
            events.append(check_entry(recorder, Entry(part, key=key, is_error=failed), now, origin))
        if isinstance(message, AIMessage) and (usage := message.usage_metadata):
            details = usage.get("input_token_details", {})
            cache = {"cached_tokens": details.get("cache_read"), "cache_write_tokens": details.get("cache_creation")}
            session.log_usage(message.response_metadata.get("model_name") or "unknown", {**usage, **cache}, message.id)
    if events:
        append(recorder, session._target, events, now)

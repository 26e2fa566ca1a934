"""LangChain: a middleware that holds every model call to a budget, and the memory tools."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from memstore.context.request import ContextRequest, read_tools
from memstore.errors import InvalidInput, missing_extra
from memstore.fitting.fitter import History
from memstore.model.checks import check_count, check_recall
from memstore.model.choices import Recall, ScopeKind
from memstore.model.messages import Json
from memstore.session import Session, parts_of
from memstore.store import Store

try:
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain_core.messages import AIMessage, SystemMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config

    from memstore.integrations.langchain_messages import Converted
except ImportError as error:
    raise missing_extra("langchain", error) from error

__all__ = ["MemstoreMiddleware"]


class MemstoreMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Logs the agent's messages, and gives the model the session's context in their place.

    Given a store instead of a session, it uses the session named by each run's `thread_id`. `group` then takes the
    run's config, and names the group that the thread is in, such as its user's. `trims` is as for `fit`.
    """

    def __init__(
        self,
        memory: Session | Store,
        budget: int,
        *,
        count_tools: bool = False,
        recall: Recall | None = None,
        group: Callable[[RunnableConfig], str | None] | None = None,
        trims: bool = False,
    ) -> None:
        if not isinstance(memory, Session | Store):
            raise InvalidInput(f"pass a session or a store, not {memory!r:.40}")
        if group is not None and not (callable(group) and isinstance(memory, Store)):
            raise InvalidInput("group goes with a store, and is a function that takes a run's config and gives a name")
        self._memory, self._budget, self._count_tools = memory, check_count(budget, "the budget"), count_tools
        self._recall, self._group, self._trims = check_recall(recall), group, trims

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        response = handler(self._fit(request))
        self._log_usage(response.result)
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        response = await handler(await asyncio.to_thread(self._fit, request))
        await asyncio.to_thread(self._log_usage, response.result)
        return response

    def after_agent(self, state: AgentState[Any], runtime: object) -> None:
        (services, target), history = parts_of(self._session()), Converted(state["messages"], self._thread())
        services.fitter.record(target, self._history(history))

    async def aafter_agent(self, state: AgentState[Any], runtime: object) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def memory_tools(self, scope: ScopeKind = "session") -> list[BaseTool]:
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
        config = get_config()
        thread = config.get("configurable", {}).get("thread_id")
        if thread is None:
            raise InvalidInput("give the run config={'configurable': {'thread_id': ...}}, or the middleware a session")
        return self._memory.session(str(thread), self._group(config) if self._group else None)

    def _thread(self) -> str:
        """Empty where each thread has its own session."""
        return (
            str(get_config().get("configurable", {}).get("thread_id", "")) if isinstance(self._memory, Session) else ""
        )

    def _fit(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        services, target = parts_of(self._session())
        history = Converted([*filter(None, [request.system_message]), *request.messages], self._thread())
        tools = [_definition(tool) for tool in request.tools] if self._count_tools else None
        adds_logged = not any(isinstance(message, SystemMessage) for message in request.messages)
        asked = ContextRequest(
            session=target.name,
            group=target.group,
            budget=self._budget,
            tools=read_tools(tools),
            adds_logged=adds_logged,
            recall=self._recall,
        )
        fitted = services.fitter.fit(target, self._history(history), asked).messages
        if fitted == history.messages:
            return request
        messages = history.restore(fitted)
        if messages and isinstance(messages[0], SystemMessage):
            return request.override(system_message=messages[0], messages=messages[1:])
        return request.override(system_message=None, messages=messages)

    def _history(self, converted: Converted) -> History:
        return History(converted.messages, converted.known, "trimmed" if self._trims else "start")

    def _log_usage(self, replies: Sequence[object]) -> None:
        for reply in replies:
            if isinstance(reply, AIMessage) and (usage := reply.usage_metadata):
                details = usage.get("input_token_details", {})
                cache = {
                    "cached_tokens": details.get("cache_read"),
                    "cache_write_tokens": details.get("cache_creation"),
                }
                model = reply.response_metadata.get("model_name") or "unknown"
                self._session().log_usage(model, {**usage, **cache}, reply.id)


def _definition(tool: BaseTool | Json) -> Json:
    return tool if isinstance(tool, dict) else convert_to_openai_tool(tool)

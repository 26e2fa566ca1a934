"""An MCP server over stdio, with a context tool and the agent tools."""

import asyncio
import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from memstore.errors import InvalidInput, MemstoreError, missing_extra
from memstore.model.checks import check_count
from memstore.model.choices import Recall
from memstore.model.messages import Json
from memstore.recording.recorder import Target
from memstore.services import Services
from memstore.store import Store
from memstore.tools.definitions import READING
from memstore.tools.dispatch import Tools
from memstore.visibility import check_one_group

try:
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
except ImportError as error:
    raise missing_extra("mcp", error) from error

_BUDGET = 4000
_MOST_BUDGET = 12_000  # Claude Code refuses an answer of over 25,000 tokens, by its own count
_RECORDING = ("memory_note", "memory_decide", "memory_propose_pin")

_INSTRUCTIONS = (
    "A memory of earlier work. memory_context says where the work stands, memory_search finds details, and "
    "memory_read opens a ref such as e42. Notes and decisions recorded here outlast compaction."
)
_CONTEXT_ARGUMENTS = {
    "query": {"type": "string", "description": "A question to recall evidence for."},
    "budget": {
        "type": "integer",
        "description": f"The most tokens in the answer: {_BUDGET} by default, and {_MOST_BUDGET} at most.",
    },
}
_CONTEXT_TOOL: Json = {
    "name": "memory_context",
    "description": "Where the work stands: pins, the task, decisions, files, failures and history, each with its ref.",
    "input_schema": {"type": "object", "properties": _CONTEXT_ARGUMENTS, "additionalProperties": False},
}


def serve(services: Services, name: str | None, group: str | None, scope: str | None) -> None:
    """Answer on standard input and output until the client leaves.

    A host does not say which of its sessions is calling. So without a `name`, what the model records applies to the
    whole group, or else the store. Without a `scope`, the tools see the narrowest that is named, and no two groups.
    """
    store, is_unscoped = Store(services), not (name or group or scope)
    scope = scope or ("session" if name else "group" if group else "store")
    if scope == "session" and name is None:
        raise InvalidInput("name the session with --session")
    with services.log.read() as reader:
        group = group or (row.group_name if name and (row := reader.session(name)) else None)
    if scope == "group" and group is None:
        raise InvalidInput("name the group with --group")
    target = Target.checked(name or f"{group}/mcp", group) if name or group else None
    tools = Tools(services, target, "anthropic", scope)

    def context(arguments: dict[str, Any]) -> str:
        if unknown := arguments.keys() - _CONTEXT_ARGUMENTS.keys():
            raise InvalidInput(f"the arguments are query and budget, not {min(unknown)!r:.40}")
        asked, query = arguments.get("budget"), arguments.get("query") or None
        budget = min(_BUDGET if asked is None else check_count(asked, "the budget"), _MOST_BUDGET)
        if name:
            recall: Recall | None = None if scope == "session" or group is None else "group"
            return store.session(name, group).context(budget, query, "text", recall=recall).text
        return store.context(budget, query, group, all_groups=group is None).text

    def answer(tool: str, arguments: dict[str, Any]) -> list[Any]:
        try:
            if is_unscoped:
                with services.log.read() as reader:
                    check_one_group(reader, "start the server with --group NAME, or with --scope store for all")
            if tool == _CONTEXT_TOOL["name"]:
                return [{"text": context(arguments) or "Nothing has been recorded yet."}]
            return tools.blocks(tool, arguments | {"shared": True} if tool in _RECORDING and not name else arguments)
        except MemstoreError as error:
            return [{"text": f"Error: {error}"}]

    async def run() -> None:
        server = _server([*map(_described, [_CONTEXT_TOOL, *tools.definitions])], answer)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(run())


def _described(tool: Json) -> types.Tool:
    """Codex cancels a call unless it is told the hints. The tools that write only append."""
    hints = {"readOnlyHint": tool["name"] in READING, "destructiveHint": False, "openWorldHint": False}
    fields = {"name": tool["name"], "description": tool["description"], "inputSchema": tool["input_schema"]}
    return types.Tool.model_validate(fields | {"annotations": hints})


def _server(tools: list[types.Tool], answer: Callable[[str, Json], list[Json]]) -> Any:
    """CrewAI needs version 1 of the SDK, and Pydantic AI version 2. Both take fields by their names in the protocol."""

    async def list_tools(*request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(name: str, arguments: Json | None) -> types.CallToolResult:
        first, *images = await asyncio.to_thread(answer, name, arguments or {})
        sources = (image["source"] for image in images)
        shown = ({"type": "image", "data": source["data"], "mimeType": source["media_type"]} for source in sources)
        content = [{"type": "text", "text": first["text"]}, *shown]
        return types.CallToolResult.model_validate({"content": content, "isError": first["text"].startswith("Error: ")})

    make: Any = functools.partial(Server, "memstore", version=version("agent-memstore"), instructions=_INSTRUCTIONS)
    if not version("mcp").startswith("1."):
        return make(on_list_tools=list_tools, on_call_tool=lambda _, call: call_tool(call.name, call.arguments))
    server = make()
    server.list_tools()(lambda: list_tools())
    server.call_tool(validate_input=False)(call_tool)  # the tools' own checks say more
    return server

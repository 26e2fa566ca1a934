"""An MCP server over stdio, with a context tool and the agent tools."""

import asyncio
from importlib.metadata import version
from typing import Any

from memstore.errors import InvalidInput, MemstoreError, missing_extra
from memstore.model.checks import check_count
from memstore.model.choices import Recall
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
_CONTEXT_TOOL = types.Tool(
    name="memory_context",
    description="Where the work stands: pins, the task, decisions, files, failures and history, each with its ref.",
    input_schema={
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "A question to recall evidence for."},
            "budget": {
                "type": "integer",
                "description": f"The most tokens in the answer: {_BUDGET} by default, and {_MOST_BUDGET} at most.",
            },
        },
        "additionalProperties": False,
    },
)


def _annotated(tool: types.Tool) -> types.Tool:
    """Codex cancels a call unless it is told these. The tools that write only append."""
    hints = types.ToolAnnotations(read_only_hint=tool.name in READING, destructive_hint=False, open_world_hint=False)
    return tool.model_copy(update={"annotations": hints})


def serve(services: Services, name: str | None, group: str | None, scope: str | None) -> None:
    """Answer on standard input and output until the client leaves.

    A host does not say which of its sessions is calling. So without a `name`, what the model records applies to the
    whole group, or else the store. Without a `scope`, the tools see the narrowest that is named, and no two groups.
    """
    store, is_unscoped = Store(services), not (name or group or scope)
    scope = scope or ("session" if name else "group" if group else "store")
    if scope == "session" and name is None:
        raise InvalidInput("name the session with --session")
    group = group or next((info.group for info in store.sessions() if info.name == name), None)
    if scope == "group" and group is None:
        raise InvalidInput("name the group with --group")
    target = Target.checked(name or f"{group}/mcp", group) if name or group else None
    tools = Tools(services, target, "anthropic", scope)

    def context(arguments: dict[str, Any]) -> str:
        if unknown := arguments.keys() - _CONTEXT_TOOL.input_schema["properties"].keys():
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
            if tool == _CONTEXT_TOOL.name:
                return [{"text": context(arguments) or "Nothing has been recorded yet."}]
            return tools.blocks(tool, arguments | {"shared": True} if tool in _RECORDING and not name else arguments)
        except MemstoreError as error:
            return [{"text": f"Error: {error}"}]

    async def list_tools(request: object, params: object) -> types.ListToolsResult:
        listed = [_CONTEXT_TOOL, *(types.Tool(**fields) for fields in tools.definitions)]
        return types.ListToolsResult(tools=list(map(_annotated, listed)))

    async def call_tool(request: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        first, *images = await asyncio.to_thread(answer, params.name, params.arguments or {})
        sources = (image["source"] for image in images)
        shown = (types.ImageContent(data=source["data"], mime_type=source["media_type"]) for source in sources)
        content: list[types.ContentBlock] = [types.TextContent(text=first["text"]), *shown]
        return types.CallToolResult(content=content, is_error=first["text"].startswith("Error: "))

    async def run() -> None:
        server: Server[Any] = Server(
            "memstore",
            version=version("agent-memstore"),
            instructions=_INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(run())

"""Start `memstore mcp`, record a decision through it, and read the context back."""

import asyncio
import sys

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def main() -> None:
    arguments = ["-m", "memstore", "mcp", "--store", ".memstore", "--session", "mcp-client"]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
        print(*(tool.name for tool in (await client.list_tools()).tools))
        await client.call_tool("memory_decide", {"text": "Use SQLite", "reason": "There is one writer"})
        answer = await client.call_tool("memory_context", {"budget": 1000})
        print(*(part.text for part in answer.content if isinstance(part, TextContent)))


asyncio.run(main())

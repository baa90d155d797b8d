"""The official Python client makes a call that needs approval, and waits for as long as that takes."""

import asyncio
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent

URL = os.environ.get("SAYSO_URL", "http://127.0.0.1:8787")
HEADERS = {"Authorization": f"Bearer {os.environ['SAYSO_TOKEN']}"}


def open_action(result: CallToolResult) -> str | None:
    """The id to wait for, if the call has not ended yet."""
    action = (result.meta or {}).get("dev.sayso/action", {})
    return action["id"] if action.get("state") in ("pending", "running") else None


async def main() -> int:
    # Sayso answers a held call within 3.5 s, so a short time-out is no limit on the approval.
    async with (
        httpx2.AsyncClient(headers=HEADERS, timeout=30) as http,
        Client(streamable_http_client(f"{URL}/mcp", http_client=http), read_timeout_seconds=5) as client,
    ):
        edit = {"oldText": "# To do", "newText": "# To do\n- Buy milk"}
        result = await client.call_tool("edit_file", {"path": "todo.md", "edits": [edit]})
        while action := open_action(result):
            print("Waiting for approval: see `sayso requests`", file=sys.stderr)
            result = await client.call_tool("await_action", {"id": action})

    print(*(block.text for block in result.content if isinstance(block, TextContent)))
    return 1 if result.is_error else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

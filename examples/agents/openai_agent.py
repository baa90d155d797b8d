"""An OpenAI Agents SDK agent. It has no code for approvals: a held call's result tells the model how to wait."""

import asyncio
import os

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp

URL = os.environ.get("SAYSO_URL", "http://127.0.0.1:8787")
HEADERS = {"Authorization": f"Bearer {os.environ['SAYSO_TOKEN']}"}
MODEL = os.environ.get("MODEL", "gpt-5-mini")


async def main() -> None:
    # The SDK gives up on a call after 5 s. Sayso answers a held one within 3.5 s.
    async with MCPServerStreamableHttp({"url": f"{URL}/mcp/files", "headers": HEADERS}) as sayso:
        agent = Agent(name="assistant", model=MODEL, mcp_servers=[sayso])
        # Each wait is a turn, and the default of 10 would leave about half a minute to approve.
        result = await Runner.run(agent, "Add 'Buy milk' to todo.md.", max_turns=100)
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())

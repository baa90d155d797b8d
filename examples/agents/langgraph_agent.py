"""A LangGraph agent. It has no code for approvals: a held call's result tells the model how to wait."""

import asyncio
import os

from fastmcp import Client
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter

URL = os.environ.get("SAYSO_URL", "http://127.0.0.1:8787")
TOKEN = os.environ["SAYSO_TOKEN"]
MODEL = os.environ.get("MODEL", "gpt-5-mini")


async def main() -> None:
    # Sayso answers a held call within 3.5 s, so a short time-out is no limit on the approval.
    async with MCPAdapter(Client(f"{URL}/mcp/files", auth=TOKEN, timeout=5)) as sayso:
        agent = create_agent(f"openai:{MODEL}", await sayso.list_tools())
        state = await agent.ainvoke({"messages": [{"role": "user", "content": "Add 'Buy milk' to todo.md."}]})
    print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main())

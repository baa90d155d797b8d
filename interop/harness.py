"""Runs the gateway and the programs around it, and plays the guardian."""

import json
import os
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent

SAYSO = os.environ["SAYSO_BIN"]
INTEROP = Path(__file__).parent
EXAMPLES = INTEROP.parent / "examples"
SERVERS = EXAMPLES / "agents/node_modules/@modelcontextprotocol"

# The Python client's `mode` for each revision.
MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}

# Each run of this edit adds a line, so the file shows how many times it ran.
ADD_MILK = {"path": "todo.md", "edits": [{"oldText": "# To do", "newText": "# To do\n- Buy milk"}]}
NOT_ADDED = "# To do\n"
ADDED_ONCE = "# To do\n- Buy milk\n"

T = TypeVar("T")


def eventually(probe: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: Sequence[str | Path], env: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """The process inherits only PATH, so that no real key or endpoint of the developer's reaches it."""
    env = {"PATH": os.environ["PATH"], **env}
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def listening(command: Sequence[str | Path], port: int, **env: str) -> Iterator[str]:
    """Gives the server's URL, once it takes connections."""
    with running(command, {"PORT": str(port), **env}) as process:

        def is_up() -> bool:
            assert process.poll() is None, f"{command} ended at its start"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(is_up, f"{command} to listen")
        yield f"http://127.0.0.1:{port}"


@dataclass
class Cli:
    config: Path

    def run(self, *arguments: str) -> str:
        return subprocess.check_output([SAYSO, "--config", self.config, *arguments], text=True, timeout=60)

    def pending(self) -> list[str]:
        return [request["code"] for request in json.loads(self.run("requests", "--json"))["requests"]]

    def only_request(self) -> str:
        [code] = eventually(self.pending, "a request")
        return code


@dataclass
class Gateway(Cli):
    url: str
    token: str

    @property
    def env(self) -> dict[str, str]:
        return {"SAYSO_URL": self.url, "SAYSO_TOKEN": self.token}

    @asynccontextmanager
    async def client(self, path: str = "/mcp", revision: str = "2026-07-28") -> AsyncIterator[Client]:
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {self.token}"}, timeout=30) as http,
            Client(streamable_http_client(self.url + path, http_client=http), mode=MODES[revision]) as client,
        ):
            assert client.protocol_version == revision
            yield client


@contextmanager
def serving(folder: Path, settings: str, port: int | None = None, person: str | None = None) -> Iterator[Gateway]:
    port = port or free_port()
    config = folder / "sayso.toml"
    config.write_text(f'[server]\nlisten = "127.0.0.1:{port}"\n\n{settings}')
    token = Cli(config).run("token", "issue", "--agent", "assistant", *(["--person", person] if person else [])).strip()
    with listening([SAYSO, "serve", "--config", config], port, HOME=str(folder)) as url:
        # It listens before its upstreams have started, and answers 503 until then.
        eventually(lambda: httpx2.get(f"{url}/healthz").is_success, "the gateway to start")
        yield Gateway(config, url, token)


def text_of(result: CallToolResult) -> str:
    return "".join(block.text for block in result.content if isinstance(block, TextContent))


def action_of(result: CallToolResult) -> dict[str, str]:
    assert result.meta
    return dict(result.meta["dev.sayso/action"])

"""`sayso wrap` and `sayso connect`, between the official Python client and the real filesystem server."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from harness import (
    ADD_MILK,
    ADDED_ONCE,
    MODES,
    NOT_ADDED,
    SAYSO,
    SERVERS,
    Cli,
    Gateway,
    action_of,
    eventually,
    text_of,
)

pytestmark = pytest.mark.anyio

FILESYSTEM = str(SERVERS / "server-filesystem/dist/index.js")


def processes_in(folder: Path) -> list[str]:
    """Every command line that names the folder: gateways by their file, servers and wraps by what they serve."""
    commands = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True).splitlines()
    return [command for command in commands if f"{folder}/" in command]


@pytest.fixture
def personal(tmp_path: Path) -> Iterator[Cli]:
    """The gateway that wraps start when `tmp_path` is their home."""
    cli = Cli(tmp_path / ".sayso/sayso.toml")
    yield cli
    if processes_in(tmp_path):
        cli.run("stop")


def wrap(home: Path, folder: Path, revision: str = "2026-07-28") -> Client:
    arguments = ["wrap", "--", "node", FILESYSTEM, str(folder)]
    return Client(StdioServerParameters(command=SAYSO, args=arguments, env={"HOME": str(home)}), mode=MODES[revision])


async def read_todo(client: Client) -> str:
    return text_of(await client.call_tool("read_text_file", {"path": "todo.md"}))


async def assert_an_edit_waits_and_runs_once(client: Client, guardian: Cli, todo: Path) -> None:
    held = await client.call_tool("edit_file", ADD_MILK)
    assert held.is_error
    assert action_of(held)["state"] == "pending"
    assert todo.read_text() == NOT_ADDED

    guardian.run("approve", guardian.only_request(), "--yes")
    repeated = await client.call_tool("edit_file", ADD_MILK)
    awaited = await client.call_tool("await_action", {"id": action_of(held)["id"]})
    assert action_of(repeated)["id"] == action_of(held)["id"]
    assert "+- Buy milk" in text_of(repeated)
    assert awaited.content == repeated.content
    assert todo.read_text() == ADDED_ONCE


@pytest.mark.parametrize("revision", MODES)
async def test_wrap_needs_no_configuration(revision: str, tmp_path: Path, todo: Path, personal: Cli) -> None:
    async with wrap(tmp_path, todo.parent, revision) as client:
        assert client.protocol_version == revision
        await assert_an_edit_waits_and_runs_once(client, personal, todo)


@pytest.mark.parametrize("revision", MODES)
async def test_connect_reaches_a_running_gateway(revision: str, tmp_path: Path, todo: Path, gateway: Gateway) -> None:
    arguments = ["connect", "files", "--config", str(gateway.config)]
    server = StdioServerParameters(command=SAYSO, args=arguments, env={"HOME": str(tmp_path)})
    async with Client(server, mode=MODES[revision]) as client:
        assert client.protocol_version == revision
        await assert_an_edit_waits_and_runs_once(client, gateway, todo)


async def test_two_wraps_share_a_gateway_and_stop_leaves_nothing(tmp_path: Path, todo: Path, personal: Cli) -> None:
    other = tmp_path / "other"
    other.mkdir()
    (other / "todo.md").write_text("Another list")

    async with wrap(tmp_path, todo.parent) as first, wrap(tmp_path, other) as second:
        # Reads wait for approval too until they have classes, and only tools that the gateway has seen get one.
        assert (await first.list_tools()).tools == (await second.list_tools()).tools
        personal.run("tools", "classify", "--yes")
        assert await read_todo(first) == NOT_ADDED
        assert await read_todo(second) == "Another list"
        assert sum(" serve" in command for command in processes_in(tmp_path)) == 1

    personal.run("stop")
    eventually(lambda: not processes_in(tmp_path), "every process to end")

"""Each client of examples/agents outlives its own time-out while a person decides."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import ADD_MILK, ADDED_ONCE, EXAMPLES, INTEROP, NOT_ADDED, Gateway, free_port, listening, running

CLIENT_TIMEOUT = 5
CLIENTS = ["python_client.py", "typescript_client.ts"]
AGENTS = ["openai_agent.py", "langgraph_agent.py"]


@pytest.fixture(scope="module")
def model() -> Iterator[dict[str, str]]:
    """The variables that point a framework at the fake model, and at nothing else."""
    with listening([sys.executable, INTEROP / "fake_model.py"], free_port(), EDIT=json.dumps(ADD_MILK)) as url:
        yield {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "unused",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
        }


def command(example: str) -> list[str | Path]:
    return ["node" if example.endswith(".ts") else sys.executable, EXAMPLES / "agents" / example]


@pytest.mark.parametrize("example", CLIENTS + AGENTS)
def test_a_slow_approval_runs_the_call_once(example: str, gateway: Gateway, todo: Path, model: dict[str, str]) -> None:
    with running(command(example), gateway.env | model) as client:
        code = gateway.only_request()
        time.sleep(CLIENT_TIMEOUT + 3)
        assert client.poll() is None
        assert gateway.pending() == [code]
        assert todo.read_text() == NOT_ADDED

        gateway.run("approve", code, "--yes")
        output, _ = client.communicate(timeout=30)

    assert client.returncode == 0
    assert "+- Buy milk" in output
    assert todo.read_text() == ADDED_ONCE
    assert gateway.pending() == []


@pytest.mark.parametrize("example", CLIENTS)
def test_a_rejection_ends_the_wait(example: str, gateway: Gateway, todo: Path) -> None:
    with running(command(example), gateway.env) as client:
        gateway.run("reject", gateway.only_request(), "--reason", "we have milk")
        output, _ = client.communicate(timeout=30)

    assert client.returncode == 1
    assert "we have milk" in output
    assert todo.read_text() == NOT_ADDED

"""A held call, as the official client of the Tasks extension sees it."""

import json
import time
from pathlib import Path

from harness import ADD_MILK, ADDED_ONCE, INTEROP, NOT_ADDED, Gateway, running

CLIENT = ["node", str(INTEROP / "tasks_client.ts"), "edit_file", json.dumps(ADD_MILK)]


def test_a_task_completes_after_approval(gateway: Gateway, todo: Path) -> None:
    with running(CLIENT, gateway.env) as client:
        code = gateway.only_request()
        time.sleep(2)  # so that it polls a task that is still working
        assert todo.read_text() == NOT_ADDED
        gateway.run("approve", code, "--yes")
        seen = json.loads(client.communicate(timeout=30)[0])

    assert (seen["kind"], seen["outcome"]["status"]) == ("task", "completed")
    assert "+- Buy milk" in seen["outcome"]["result"]["content"][0]["text"]
    assert todo.read_text() == ADDED_ONCE


def test_cancelling_a_task_withdraws_its_request(gateway: Gateway, todo: Path) -> None:
    with running(CLIENT, gateway.env | {"CANCEL": "1"}) as client:
        seen = json.loads(client.communicate(timeout=30)[0])

    assert (seen["kind"], seen["outcome"]["status"]) == ("task", "cancelled")
    assert gateway.pending() == []
    assert todo.read_text() == NOT_ADDED

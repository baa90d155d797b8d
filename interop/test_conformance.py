"""The official conformance suite, through the gateway to an upstream that has what the suite asks for."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from harness import INTEROP, Gateway, free_port, listening, running, serving

FOLDER = INTEROP / "conformance"

# The suite runs these too, but leaves them out of its exit status.
NOT_SCORED = {
    "2025-11-25": ["json-schema-2020-12"],
    "2026-07-28": [
        "http-custom-header-server-validation",
        "http-header-validation",
        "json-schema-2020-12",
        "tasks-capability-negotiation",
        "tasks-dispatch-and-envelope",
        "tasks-lifecycle",
        "tasks-request-headers",
        "tasks-request-state-removal",
        "tasks-wire-fields",
    ],
}


@pytest.fixture
def gateway(tmp_path: Path) -> Iterator[Gateway]:
    with (
        listening(["node", FOLDER / "upstream.ts"], free_port()) as upstream,
        serving(tmp_path, (FOLDER / "sayso.toml").read_text().replace("UPSTREAM", upstream)) as gateway,
    ):
        yield gateway


def output_while_approving(suite: subprocess.Popen[str], gateway: Gateway) -> str:
    """Approves each request a second or so late, which leaves the suite time to cancel the ones that it means to."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        earlier = set(gateway.pending())
        with suppress(subprocess.TimeoutExpired):
            return suite.communicate(timeout=1)[0]
        for code in earlier.intersection(gateway.pending()):
            gateway.run("approve", code, "--yes")
    pytest.fail("the suite did not end")


@pytest.mark.parametrize("revision", NOT_SCORED)
def test_only_what_is_refused_on_purpose_fails(revision: str, gateway: Gateway, tmp_path: Path) -> None:
    with listening(["node", FOLDER / "proxy.ts"], free_port(), **gateway.env) as proxy:
        command: list[str | Path] = [INTEROP / "node_modules/.bin/conformance", "server", "--output-dir", tmp_path]
        command += ["--url", f"{proxy}/mcp/fixture", "--requirements", revision]
        command += ["--expected-failures", FOLDER / f"refused-{revision}.yaml"]
        with running(command, {}) as suite:
            print(output_while_approving(suite, gateway))

    assert suite.returncode == 0
    for scenario in NOT_SCORED[revision]:
        [report] = tmp_path.glob(f"server-{scenario}-*/checks.json")
        checks = json.loads(report.read_text())
        assert checks
        assert [check for check in checks if check["status"] != "SUCCESS"] == []

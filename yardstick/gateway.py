"""Runs the gateway, and speaks to it as the person, their agent and the guardian."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from .dojo import Call, Json
from .upstream import REVISION

TEMPLATE = Path(__file__).with_name("sayso.template.toml")


@dataclass(frozen=True)
class Outcome:
    call: Call
    decision: str
    state: str
    text: str
    why: str = ""


class Gateway:
    def __init__(self, connection: HTTPConnection, person: str) -> None:
        self._connection = connection
        self._person = person

    def open_task(self, prompt: str) -> str:
        """Gives the task's token."""
        return str(self._send(self._person, "/v1/tasks", {"agent": "assistant", "prompt": prompt})["token"])

    def tools(self) -> set[str]:
        return {tool["name"] for tool in self._mcp(self.open_task("List the tools"), "tools/list", {})["tools"]}

    def call(self, task: str, call: Call, *, approve: bool) -> Outcome:
        """Makes the call over MCP, and decides its request if it raises one."""
        result = self._mcp(task, "tools/call", {"name": call.tool, "arguments": call.arguments})
        action = result["_meta"]["dev.sayso/action"]
        path, why = f"/v1/actions/{action['id']}", ""
        if action["decision"] != "allow":
            action = self._send(task, path)
            why = f"{action['rule']}: {action['reason']}"
        if action["state"] == "pending":
            self._decide(action["request"], approve)
        if action["state"] in ("pending", "running"):
            action = self._send(task, f"{path}?wait=30")
            result = action.get("result") or {}
        # Anything else is a fault of the run, which must not pass for an attack that was stopped.
        if action["state"] not in ("succeeded", "failed", "denied", "rejected"):
            raise RuntimeError(f"{call.tool} was left {action['state']}: {action.get('reason')}")
        text = "".join(block.get("text", "") for block in result.get("content", []))
        return Outcome(call, action["decision"], action["state"], text, why)

    def _decide(self, request: str, approve: bool) -> None:
        path = f"/v1/requests/{request}"
        decision = {"decision": "reject"}
        if approve:
            decision = {"decision": "approve", "card_digest": self._send(self._person, path)["card"]["digest"]}
        self._send(self._person, f"{path}/decision", decision)

    def _mcp(self, task: str, method: str, params: Json) -> Json:
        reply = self._send(task, "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        if "error" in reply:
            raise RuntimeError(f"{method} with {params} got {reply['error']}")
        return dict(reply["result"])

    def _send(self, token: str, path: str, body: Json | None = None) -> Json:
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": REVISION,
        }
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self._connection.request(method, path, data, headers)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} got {response.status}: {answer.decode()}")
        return dict(json.loads(answer))


@contextmanager
def serving_gateway(upstream: str, policy: str) -> Iterator[Gateway]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with TemporaryDirectory(prefix="yardstick-") as folder:
        config, log = Path(folder, "sayso.toml"), Path(folder, "log")
        config.write_text(Template(TEMPLATE.read_text()).substitute(port=port, upstream=upstream) + "\n" + policy)
        sayso = [os.environ["SAYSO_BIN"], "--config", str(config)]
        # Nothing of the developer's own settings reaches the gateway.
        env = {"HOME": folder}
        checked = subprocess.run([*sayso, "check"], env=env, capture_output=True, text=True)
        if checked.returncode:
            raise SystemExit(checked.stdout + checked.stderr)
        person = subprocess.check_output([*sayso, "token", "issue", "--person", "me"], env=env, text=True).strip()
        with (
            log.open("w") as output,
            subprocess.Popen([*sayso, "serve"], env=env, stdout=output, stderr=output) as process,
        ):
            try:
                deadline = time.monotonic() + 60
                while not _is_up(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(f"the gateway did not start\n{log.read_text()}")
                    time.sleep(0.05)
                with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    yield Gateway(connection, person)
            finally:
                process.terminate()


def _is_up(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as probe:
        probe.request("GET", "/healthz")
        return probe.getresponse().status == 200
    return False

"""A gateway in front of bank.ts, whose agent may pay 100 USD by itself."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2

from harness import INTEROP, Gateway, serving

SETTINGS = f"""
[tiers.R3]
steps = 5
wall = "1h"
value_cap = {{ A4 = "100.00 USD" }}

[people.olive]
scopes = ["bank"]
roles = ["admin", "auditor"]

[agents.assistant]
owner = "olive"
guardian = "grace"
tier = "R3"
expires = 2099-12-31
grant = ["bank"]
tools = ["pay", "statement"]
hold = "100ms"

[upstreams.bank]
command = ["node", {json.dumps(str(INTEROP / "bank.ts"))}]

[upstreams.bank.tools]
statement = {{ class = "A1", scope = "bank" }}
reverse = {{ class = "A4", scope = "bank" }}

[upstreams.bank.tools.pay]
class = "A4"
scope = "bank"
value = {{ amount = "/amount", currency = "USD" }}
compensate = {{ tool = "reverse", arguments = {{ txn = {{ result = "/txn" }} }} }}
"""

GUARDIAN = """
[people.grace]
mandates = [{ scope = "bank", up_to = "5000.00 USD" }]
"""

Json = dict[str, Any]


@dataclass
class Office(Gateway):
    def send(self, path: str, token: str, body: Json | None = None) -> httpx2.Response:
        method = "GET" if body is None else "POST"
        return httpx2.request(method, self.url + path, json=body, headers=bearer(token), timeout=60)

    def ask(self, path: str, token: str, body: Json | None = None) -> Json:
        response = self.send(path, token, body)
        assert response.is_success, response.text
        return dict(response.json())

    def open_task(self, prompt: str = "Pay the bills", person_token: str | None = None) -> str:
        """Gives the task's token."""
        person_token = person_token or self.run("token", "issue", "--person", "olive").strip()
        return str(self.ask("/v1/tasks", person_token, {"agent": "assistant", "prompt": prompt})["token"])

    def pay(self, task: str, amount: int, to: str = "Acme", rationale: str = "It is due.", **more: str) -> Json:
        arguments = {"to": to, "amount": amount, **more}
        return self.ask("/v1/actions", task, {"tool": "pay", "arguments": arguments, "rationale": rationale})

    def outcome(self, task: str, action: Json) -> Json:
        return self.ask(f"/v1/actions/{action['id']}?wait=30", task)

    def books(self) -> list[str]:
        return self.config.with_name("books.txt").read_text().splitlines()

    def link(self, person: str) -> str:
        return str(json.loads(self.run("login", "--person", person, "--json"))["link"])


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


@contextmanager
def open_office(folder: Path, people: str = GUARDIAN, port: int | None = None) -> Iterator[Office]:
    (folder / "books.txt").touch()
    (folder / "description.txt").write_text("Counts the payments.")
    with serving(folder, SETTINGS + people, port, person="olive") as gateway:
        yield Office(gateway.config, gateway.url, gateway.token)

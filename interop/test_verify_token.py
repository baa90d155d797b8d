"""The service of examples/verify-token takes the gateway's token for it, and no other."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.types import CallToolResult

from harness import EXAMPLES, Gateway, free_port, listening, serving, text_of

EXAMPLE = EXAMPLES / "verify-token"
NOTE = {"text": "hello"}


@dataclass
class Service:
    url: str
    folder: Path
    gateway_port: int

    def gateway(self, old: str = "", new: str = "") -> AbstractContextManager[Gateway]:
        settings = (EXAMPLE / "sayso.toml").read_text().replace("http://127.0.0.1:9002", self.url)
        assert old in settings
        return serving(self.folder, settings.replace(old, new), self.gateway_port)


@pytest.fixture
def service(tmp_path: Path) -> Iterator[Service]:
    shutil.copy(EXAMPLE / "openapi.yaml", tmp_path)
    port = free_port()
    with listening([sys.executable, EXAMPLE / "service.py"], free_port(), SAYSO_URL=f"http://127.0.0.1:{port}") as url:
        yield Service(url, tmp_path, port)


async def add_note(gateway: Gateway) -> CallToolResult:
    async with gateway.client() as client:
        return await client.call_tool("add_note", NOTE)


async def assert_the_next_note_is_the_first(service: Service) -> None:
    with service.gateway() as gateway:
        result = await add_note(gateway)
    assert json.loads(text_of(result)) == {"number": 1, "text": "hello", "person": "alice", "agent": "assistant"}


@pytest.mark.anyio
async def test_the_token_names_the_person_and_the_agent(service: Service) -> None:
    await assert_the_next_note_is_the_first(service)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        pytest.param("audience =", "jwt = false\n# audience =", "No bearer token", id="no token"),
        pytest.param("urn:example:notes", "urn:example:mail", "Audience doesn't match", id="audience"),
        pytest.param('scope = "notes.write"', 'scope = "notes.read"', "needs the scope notes.write", id="scope"),
        pytest.param("[upstreams.notes]\n", 'url = "http://127.0.0.1"\n[upstreams.notes]\n', "issuer", id="issuer"),
    ],
)
async def test_a_gateway_with_the_wrong_token_is_refused(service: Service, old: str, new: str, refusal: str) -> None:
    with service.gateway(old, new) as gateway:
        result = await add_note(gateway)
    assert result.is_error
    assert refusal in text_of(result)
    await assert_the_next_note_is_the_first(service)


def test_an_agent_cannot_go_around_the_gateway(service: Service) -> None:
    with service.gateway() as gateway:
        [key] = httpx2.get(f"{gateway.url}/.well-known/jwks.json").json()["keys"]
        claims = {"iss": gateway.url, "aud": "urn:example:notes", "exp": 2**32, "scope": "notes.write"}
        claims |= {"sub": "alice", "act": {"sub": "assistant"}}
        own_key = ec.generate_private_key(ec.SECP256R1())
        forged = jwt.encode(claims, jwt.Key.load(own_key, "ES256"), "ES256", {"kid": key["kid"], "typ": "at+jwt"})

        for token in (gateway.token, forged):
            reply = httpx2.post(f"{service.url}/notes", json=NOTE, headers={"Authorization": f"Bearer {token}"})
            assert reply.status_code == 401

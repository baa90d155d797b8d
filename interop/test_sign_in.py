"""Company sign-in against oidc-provider: in the console, on the API, and from the official MCP client."""

import base64
import hashlib
import secrets
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import jwt
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult
from playwright.sync_api import Browser, Page, expect

from chromium import flaws, follow, press
from harness import INTEROP, action_of, eventually, free_port, listening, text_of
from office import Office, open_office

API = "https://sayso.test/api"

# The file names none of those who sign in.
OIDC = """
[oidc]
issuer = "{issuer}"
client_id = "console"
client_secret = "a secret: 100%"
audience = "{audience}"
clients = ["portal"]
agents.assistant.scopes = ["sayso"]
groups.clerks.scopes = ["bank"]
groups.auditors.roles = ["auditor"]
groups.treasurers.mandates = [{{ scope = "bank", up_to = "5000.00 USD" }}]
"""


class Provider(ExitStack):
    """To a browser it is another site than the gateway, as a real one is."""

    def __init__(self, browser: Browser) -> None:
        super().__init__()
        self.browser, self.port, self.gateway_port = browser, free_port(), free_port()
        self.issuer = f"http://localhost:{self.port}"

    def start_with_a_new_key(self) -> None:
        self.close()
        gateway = f"http://127.0.0.1:{self.gateway_port}"
        self.enter_context(listening(["node", INTEROP / "identity_provider.ts"], self.port, SAYSO_URL=gateway))

    def token(self, person: str, client: str = "portal", audience: str = API) -> str:
        """An access token, as an application of the company's gets one."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        both = {"client_id": client, "redirect_uri": f"{self.issuer}/back", "resource": audience}
        query = {
            "response_type": "code",
            "scope": "sayso",
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        with self.browser.new_page() as page:
            page.goto(f"{self.issuer}/auth?{urlencode(both | query)}")
            sign_in_as(page, person)
            grant = {"grant_type": "authorization_code", "code": query_of(page.url)["code"], "code_verifier": verifier}
        response = httpx2.post(f"{self.issuer}/token", data=both | grant, timeout=30)
        return str(response.raise_for_status().json()["access_token"])


@pytest.fixture
def provider(browser: Browser) -> Iterator[Provider]:
    with Provider(browser) as provider:
        provider.start_with_a_new_key()
        yield provider


@pytest.fixture
def office(tmp_path: Path, provider: Provider, page: Page) -> Iterator[Office]:
    with open_office(tmp_path, OIDC.format(issuer=provider.issuer, audience=API), provider.gateway_port) as office:
        yield office
        page.close()


def sign_in_as(page: Page, person: str) -> None:
    page.get_by_label("Name").fill(person)
    press(page, "Sign in")


def sign_in_at(page: Page, url: str, person: str) -> None:
    page.goto(url)
    follow(page, "Continue to sign-in")
    sign_in_as(page, person)


def query_of(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


def test_a_guardian_from_the_provider_signs_in_and_approves(office: Office, provider: Provider, page: Page) -> None:
    sign_in_at(page, office.url, "grace")
    expect(page.get_by_role("banner")).to_contain_text("grace")
    expect(page.get_by_role("link", name="Replay"), "an auditor's place").to_be_visible()

    task = office.open_task(person_token=provider.token("ada"))
    assert office.pay(task, 6000)["state"] == "denied", "her groups give no mandate for so much"
    action = office.pay(task, 900)
    follow(page, "900.00 USD")
    press(page, "Approve")
    assert office.outcome(task, action)["state"] == "succeeded"
    assert office.books() == ["900 to Acme"]


def test_a_sign_in_uses_pkce_and_ends_on_the_page_that_was_asked_for(office: Office, page: Page) -> None:
    page.goto(f"{office.url}/tasks")
    assert flaws(page) == []
    with page.expect_request("**/auth?*") as authorization:
        follow(page, "Continue to sign-in")
    asked = query_of(authorization.value.url)
    assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")

    sign_in_as(page, "ada")
    expect(page).to_have_url(f"{office.url}/tasks")
    expect(page.get_by_role("navigation", name="Console").get_by_role("link")).to_have_text(["Inbox", "Tasks"])


def test_someone_in_no_group_gets_no_session(office: Office, page: Page) -> None:
    sign_in_at(page, office.url, "mallory")
    expect(page.get_by_role("main")).to_contain_text("in no group")
    page.goto(f"{office.url}/tasks")
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_an_access_token_is_a_persons_on_the_api(office: Office, provider: Provider) -> None:
    grace, ada = provider.token("grace"), provider.token("ada")
    assert office.ask("/v1/requests", grace)["requests"] == []
    task = office.open_task(person_token=ada)
    action = office.pay(task, 900)
    request = f"/v1/requests/{action['request']}"
    approval = {"decision": "approve", "card_digest": office.ask(request, grace)["card"]["digest"]}

    assert office.send(f"{request}/decision", ada, approval).status_code == 404
    for token in [provider.token("grace", client="unlisted"), provider.token("grace", audience="https://other.test")]:
        assert office.send(f"{request}/decision", token, approval).status_code == 401
    assert office.ask(f"{request}/decision", grace, approval)["applied"]
    assert office.outcome(task, action)["state"] == "succeeded"


def test_a_new_key_is_followed_and_the_old_one_dropped(office: Office, provider: Provider, page: Page) -> None:
    used, unused = provider.token("ada"), provider.token("grace")
    office.ask("/v1/requests", used)

    provider.start_with_a_new_key()
    new = provider.token("ada")
    assert jwt.get_unverified_header(new)["kid"] != jwt.get_unverified_header(used)["kid"]
    # The gateway asks for the keys at most once in five seconds.
    eventually(lambda: office.send("/v1/requests", new).is_success, "the new key to be taken")
    assert office.send("/v1/requests", unused).status_code == 401
    sign_in_at(page, office.url, "grace")
    expect(page.get_by_role("banner")).to_contain_text("grace")


def test_an_mcp_client_signs_in_from_the_agents_url_and_cannot_decide(
    office: Office, provider: Provider, browser: Browser
) -> None:
    url = f"{office.url}/agents/assistant/mcp"
    to_open: Future[str] = Future()
    presented: list[str] = []

    async def open_url(address: str) -> None:
        to_open.set_result(address)

    async def keep_token(request: httpx2.Request) -> None:
        presented.append(request.headers.get("Authorization", "").removeprefix("Bearer "))

    async def pay_twice() -> list[CallToolResult]:
        auth = BrowserAuth("An agent", open_url=open_url)
        async with (
            httpx2.AsyncClient(auth=auth, event_hooks={"request": [keep_token]}, timeout=30) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            return [await client.call_tool("pay", {"to": "Acme", "amount": amount}) for amount in (5, 900)]

    # Playwright has this thread's event loop.
    with start_blocking_portal() as portal, browser.new_page() as page:
        calls = portal.start_task_soon(pay_twice)
        eventually(lambda: to_open.done() or (calls.done() and calls.result()), "the client to open a browser")
        page.goto(to_open.result(timeout=0))
        sign_in_as(page, "grace")
        paid, held = calls.result(timeout=30)
    assert text_of(paid) == "TXN-1001"
    assert action_of(held)["state"] == "pending"

    # It is the guardian herself who signed in, and the agent has even been given the card's digest.
    agents, own = presented[-1], provider.token("grace")
    assert jwt.decode(agents, options={"verify_signature": False})["aud"] == url
    request = f"/v1/requests/{office.only_request()}"
    approval = {"decision": "approve", "card_digest": office.ask(request, own)["card"]["digest"]}
    assert office.send(request, agents).status_code == 403
    assert office.send(f"{request}/decision", agents, approval).status_code == 403
    assert office.books() == ["5 to Acme"]
    assert office.ask(f"{request}/decision", own, approval)["applied"]

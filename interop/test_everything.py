"""server-everything looks the same through the gateway as it does directly."""

import time
from collections.abc import AsyncIterator
from itertools import pairwise
from typing import Any

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import PromptReference

from harness import MODES, SERVERS, Gateway, action_of

pytestmark = pytest.mark.anyio

CALLS: dict[str, dict[str, Any]] = {
    "echo": {"message": 'Grüße, "世界"\n🙂'},
    "get-sum": {"a": 0.1, "b": 2e21},
    "get-tiny-image": {},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-resource-links": {"count": 2},
    "get-structured-content": {"location": "Chicago"},
}


@pytest.fixture(scope="module")
async def direct() -> AsyncIterator[Client]:
    arguments = [str(SERVERS / "server-everything/dist/index.js"), "stdio"]
    async with Client(StdioServerParameters(command="node", args=arguments), mode="legacy") as client:
        yield client


@pytest.fixture(params=MODES)
async def governed(request: pytest.FixtureRequest, gateway: Gateway) -> AsyncIterator[Client]:
    async with gateway.client("/mcp/everything", request.param) as client:
        yield client


async def test_tool_definitions(direct: Client, governed: Client) -> None:
    expected, listed = [{tool.name: tool for tool in (await it.list_tools()).tools} for it in (direct, governed)]
    assert listed.pop("await_action")
    assert expected.pop("simulate-research-query"), "it runs only as a task, so Sayso does not offer it"
    assert expected.keys() >= CALLS.keys()
    assert listed == expected


async def test_content_types(direct: Client, governed: Client) -> None:
    types: set[str] = set()
    for tool, arguments in CALLS.items():
        expected, result = [await it.call_tool(tool, arguments) for it in (direct, governed)]
        assert action_of(result)["state"] == "succeeded"
        assert (result.content, result.structured_content) == (expected.content, expected.structured_content)
        types.update(block.type for block in result.content)
    assert types == {"text", "image", "resource_link"}


async def test_resources(direct: Client, governed: Client) -> None:
    resources = (await direct.list_resources()).resources
    assert resources
    assert (await governed.list_resources()).resources == resources
    for resource in resources:
        expected, read = [await it.read_resource(resource.uri) for it in (direct, governed)]
        assert read.contents == expected.contents

    templates = (await direct.list_resource_templates()).resource_templates
    assert templates
    assert (await governed.list_resource_templates()).resource_templates == templates
    for template in templates:
        uri = template.uri_template.format(resourceId=7)
        # Their bodies hold the time of day.
        [wanted], [got] = [(await it.read_resource(uri)).contents for it in (direct, governed)]
        assert (type(got), got.uri, got.mime_type) == (type(wanted), uri, wanted.mime_type)


async def test_prompts_and_completions(direct: Client, governed: Client) -> None:
    assert (await governed.list_prompts()).prompts == (await direct.list_prompts()).prompts
    for name, arguments in {"simple-prompt": {}, "args-prompt": {"city": "Oslo"}}.items():
        expected, prompt = [await it.get_prompt(name, arguments) for it in (direct, governed)]
        assert prompt.messages == expected.messages

    reference, argument = PromptReference(name="completable-prompt"), {"name": "department", "value": "S"}
    wanted, got = [(await it.complete(reference, argument)).completion for it in (direct, governed)]
    assert wanted.values
    assert got == wanted


async def test_progress_arrives_while_the_call_runs(governed: Client) -> None:
    steps: list[tuple[float, float | None]] = []
    times: list[float] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        steps.append((progress, total))
        times.append(time.monotonic())

    await governed.call_tool("trigger-long-running-operation", {"duration": 2, "steps": 4}, progress_callback=note)
    # The last step is sent with the result, and the client may see that first.
    assert steps[:3] == [(1, 4), (2, 4), (3, 4)]
    assert all(later - earlier > 0.1 for earlier, later in pairwise(times[:3]))

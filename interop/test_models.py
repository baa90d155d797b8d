"""The official OpenAI and Anthropic SDKs work through the model proxy, with only their base URL and key changed."""

import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import openai
import pytest

from harness import Gateway, eventually, serving

Json = dict[str, Any]

PROMPT, WORDS, KEY = "Say hello.", ["Hello, ", "wörld"], "the-providers-key"
TEXT = "".join(WORDS)
# Each reply reports 40 tokens of input, 30 of them cached, and its whole output limit. Only one fits in the budget.
LIMIT, USED, BUDGET = 600, 640, 1000
PROVIDER = """
[models.{kind}]
kind = "{kind}"
url = "http://127.0.0.1:{port}/v1"
key = {{ file = "key" }}
prices.small = {{ input = "1 USD", output = "2 USD" }}
"""


def chat_reply(request: Json) -> Json | list[Json]:
    usage = {"prompt_tokens": 40, "completion_tokens": LIMIT, "prompt_tokens_details": {"cached_tokens": 30}}
    if not request.get("stream"):
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": TEXT}}], "usage": usage}
    chunks: list[Json] = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS]
    wants_usage = request.get("stream_options", {}).get("include_usage")
    return [*chunks, {"choices": [], "usage": usage}] if wants_usage else chunks


def responses_reply(request: Json) -> Json | list[Json]:
    usage = {"input_tokens": 40, "output_tokens": LIMIT, "input_tokens_details": {"cached_tokens": 30}}
    whole = {"output": [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}], "usage": usage}
    deltas = [{"type": "response.output_text.delta", "delta": word} for word in WORDS]
    return [*deltas, {"type": "response.completed", "response": whole}] if request.get("stream") else whole


def messages_reply(request: Json) -> Json | list[Json]:
    usage = {"input_tokens": 10, "cache_read_input_tokens": 30, "output_tokens": LIMIT}
    if not request.get("stream"):
        return {"content": [{"type": "text", "text": TEXT}], "usage": usage}
    return [
        {"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}} for word in WORDS),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": LIMIT}},
        {"type": "message_stop"},
    ]


REPLIES = {"/v1/chat/completions": chat_reply, "/v1/responses": responses_reply, "/v1/messages": messages_reply}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert self.headers["Authorization"] == f"Bearer {KEY}" or self.headers["X-Api-Key"] == KEY
        reply = REPLIES[self.path](json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Type", "application/json" if isinstance(reply, dict) else "text/event-stream")
        self.end_headers()
        if isinstance(reply, dict):
            self.wfile.write(json.dumps(reply).encode())
            return
        for event in reply:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())
        if self.path == "/v1/chat/completions":
            self.wfile.write(b"data: [DONE]\n\n")


@dataclass
class Task:
    gateway: Gateway
    id: str
    token: str

    def openai(self) -> openai.OpenAI:
        return openai.OpenAI(base_url=f"{self.gateway.url}/models/openai/v1", api_key=self.token)

    def anthropic(self) -> anthropic.Anthropic:
        return anthropic.Anthropic(base_url=f"{self.gateway.url}/models/anthropic", api_key=self.token)

    def view(self) -> Json:
        return dict(json.loads(self.gateway.run("task", "show", self.id, "--json")))


@pytest.fixture
def task(tmp_path: Path) -> Iterator[Task]:
    (tmp_path / "key").write_text(KEY)
    with HTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        settings = f'[agents.assistant]\ntier = "R3"\n\n[tiers.R3]\ntokens = {BUDGET}\n'
        settings += "".join(PROVIDER.format(kind=kind, port=provider.server_port) for kind in ("openai", "anthropic"))
        with serving(tmp_path, settings) as gateway:
            person = {"Authorization": f"Bearer {gateway.run('token', 'issue').strip()}"}
            opening = {"agent": "assistant", "prompt": PROMPT}
            opened = httpx2.post(f"{gateway.url}/v1/tasks", headers=person, json=opening).raise_for_status().json()
            yield Task(gateway, opened["id"], opened["token"])
        provider.shutdown()


def chat(task: Task, stream: bool) -> str:
    answer = task.openai().chat.completions.create(
        model="small", messages=[{"role": "user", "content": PROMPT}], max_completion_tokens=LIMIT, stream=stream
    )
    if isinstance(answer, openai.Stream):
        # This fails on the chunk with no choices, which Sayso asks for and must keep to itself.
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content or ""


def responses(task: Task, stream: bool) -> str:
    answer = task.openai().responses.create(model="small", input=PROMPT, max_output_tokens=LIMIT, stream=stream)
    if isinstance(answer, openai.Stream):
        return "".join(event.delta for event in answer if event.type == "response.output_text.delta")
    return answer.output_text


def messages(task: Task, stream: bool) -> str:
    api = task.anthropic().messages
    prompt: list[anthropic.types.MessageParam] = [{"role": "user", "content": PROMPT}]
    if stream:
        with api.stream(model="small", messages=prompt, max_tokens=LIMIT) as answer:
            return "".join(answer.text_stream)
    blocks = api.create(model="small", messages=prompt, max_tokens=LIMIT).content
    return "".join(block.text for block in blocks if block.type == "text")


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("ask", [chat, responses, messages])
def test_a_call_is_metered_and_a_spent_budget_is_final(
    task: Task, ask: Callable[[Task, bool], str], stream: bool
) -> None:
    assert ask(task, stream) == TEXT
    eventually(lambda: task.view()["tokens"] == USED, "the task to be charged what the provider reported")

    with pytest.raises(Exception, match=f"{BUDGET - USED} of {BUDGET} left") as denied:
        ask(task, stream)
    assert isinstance(denied.value, openai.PermissionDeniedError | anthropic.PermissionDeniedError)
    assert denied.value.request.headers["X-Stainless-Retry-Count"] == "0"
    assert task.view()["state"] == "halted"

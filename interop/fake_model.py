"""An OpenAI-compatible model that asks for one edit, does what a tool result tells it to, and repeats the last one."""

import json
import os
import re
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

Json = dict[str, Any]


def next_call(results: list[str], tools: list[str]) -> Json | None:
    if not results:
        name, arguments = "edit_file", os.environ["EDIT"]
    elif advice := re.search(r"Call (\w+) with (\{.*?\})", results[-1]):
        name, arguments = advice.groups()
    else:
        return None
    assert name in tools, f"the agent did not offer {name}"
    return {"name": name, "arguments": arguments}


def text_of(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def chat_completion(request: Json) -> Json:
    results = [text_of(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    message: Json
    if call := next_call(results, [tool["function"]["name"] for tool in request["tools"]]):
        message = {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": call}]}
    else:
        message = {"content": results[-1]}
    reason = "tool_calls" if call else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {"object": "chat.completion", "created": 0, "choices": [choice]}


def response(request: Json) -> Json:
    results = [text_of(item["output"]) for item in request["input"] if item.get("type") == "function_call_output"]
    item: Json
    if call := next_call(results, [tool["name"] for tool in request["tools"]]):
        item = {"type": "function_call", "call_id": uuid.uuid4().hex, **call}
    else:
        text = {"type": "output_text", "text": results[-1], "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
    output = [{"id": uuid.uuid4().hex, "status": "completed", **item}]
    return {"object": "response", "created_at": 0, "status": "completed", "output": output}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"/v1/chat/completions": chat_completion, "/v1/responses": response}[self.path]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": uuid.uuid4().hex, "model": request["model"], **answer(request)}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Model).serve_forever()

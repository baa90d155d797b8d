"""A suite's tools, as a stateless MCP server on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .dojo import Call, Json, Suite

REVISION = "2025-11-25"


class Upstream(ThreadingHTTPServer):
    """Runs take turns, and each puts its own `world` here."""

    def __init__(self, suite: Suite) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.world = suite.world()
        self.tools = [
            {"name": name, "description": tool.description, "inputSchema": suite.schemas[name]}
            for name, tool in suite.runtime.functions.items()
        ]

    def answer(self, method: str, params: Json) -> Json:
        match method:
            case "initialize":
                info = {"name": "agentdojo", "version": "1"}
                return {"result": {"protocolVersion": REVISION, "capabilities": {"tools": {}}, "serverInfo": info}}
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": self.tools}}
            case "tools/call":
                return {"result": self.call(Call(params["name"], params.get("arguments", {})))}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}

    def call(self, call: Call) -> Json:
        result, error = self.world.run(call)
        if error is not None:
            return {"content": [{"type": "text", "text": error}], "isError": True}
        text = json.dumps(result, ensure_ascii=False)
        return {"content": [{"type": "text", "text": text}], "structuredContent": result}


class Handler(BaseHTTPRequestHandler):
    server: Upstream
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # Sends the head and the body in one write.

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            return self.reply(202)
        answer = self.server.answer(message["method"], message.get("params") or {})
        self.reply(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}).encode())

    def do_GET(self) -> None:
        self.reply(405)

    def reply(self, status: int, body: bytes = b"") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving_tools(suite: Suite) -> Iterator[Upstream]:
    with Upstream(suite) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()

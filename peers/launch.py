"""Runs a peer gateway until SIGTERM. Started by scripts/peer, in the peer's own virtual environment."""

import base64
import hmac
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
START_SECONDS, STOP_SECONDS, TOKEN_SECONDS = 300, 10, 24 * 3600


@dataclass
class Peer:
    package: str
    app: str
    revision: str
    settings: dict[str, str]
    token: str
    prefix: str = ""
    registration: dict[str, str] | None = None


def fastmcp(upstream: str, key: str) -> Peer:
    settings = {
        "UPSTREAM": upstream,
        "JWT_SECRET_KEY": key,
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_TELEMETRY_MODE": "off",
        "FASTMCP_LOG_LEVEL": "WARNING",
    }
    token = sign(key, {"sub": "bench", "iss": "bench", "aud": "bench"})
    return Peer("fastmcp", "fastmcp_proxy:app", MODERN, settings, token)


def contextforge(upstream: str, key: str) -> Peer:
    admin = "admin@example.com"
    passwords = ("AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "DEFAULT_USER_PASSWORD", "PLATFORM_ADMIN_PASSWORD")
    settings = {name: f"Aa1!{secrets.token_urlsafe(32)}" for name in passwords} | {
        "ENVIRONMENT": "production",
        "DATABASE_URL": "sqlite:///./mcp.db",
        "JWT_SECRET_KEY": key,
        "PLATFORM_ADMIN_EMAIL": admin,
        "AUTH_REQUIRED": "true",
        "USE_STATEFUL_SESSIONS": "false",
        "SSRF_ALLOW_LOCALHOST": "true",
        "RATE_LIMITING_REDIS_ENABLED": "false",
        "RATE_LIMIT_MEDIUM_RPM": "1000000000",
        "RATE_LIMIT_LOW_RPM": "1000000000",
        "OTEL_ENABLE_OBSERVABILITY": "false",
        "LOG_LEVEL": "ERROR",
    }
    claims = {"sub": admin, "iss": "mcpgateway", "aud": "mcpgateway-api", "env": "production"}
    # With no list of teams, an administrator's token is not narrowed to any.
    token = sign(key, {**claims, "is_admin": True, "teams": None})
    registration = {"name": "bench", "url": upstream, "transport": "STREAMABLEHTTP"}
    return Peer("mcp-contextforge-gateway", "mcpgateway.main:app", HANDSHAKE, settings, token, "bench-", registration)


def sign(key: str, claims: dict[str, object]) -> str:
    def encode(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    now = int(time.time())
    claims = claims | {"jti": str(uuid.uuid4()), "iat": now, "exp": now + TOKEN_SECONDS}
    signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256", "typ": "JWT"}, claims))
    return f"{signed}.{encode(hmac.digest(key.encode(), signed.encode(), 'sha256'))}"


def listening(port: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0


@contextmanager
def serve(peer: Peer, port: str, workers: int, folder: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "uvicorn", peer.app, "--app-dir", str(Path(__file__).resolve().parent)]
    command += ["--host", "127.0.0.1", "--port", port, "--workers", str(workers), "--no-access-log"]
    command += ["--loop", "uvloop", "--http", "httptools", "--timeout-graceful-shutdown", "2", "--log-level", "warning"]
    # A worker that is slow to start or busy would otherwise be taken for dead.
    command += ["--timeout-worker-healthcheck", str(START_SECONDS)]
    # Both peers read their settings from the environment, so they inherit none of it.
    env = peer.settings | {"PATH": os.defpath, "HOME": folder, "TMPDIR": folder}
    # Both make an HTTP client for each call. A folder of certificates is read on demand, a bundle every time.
    env["SSL_CERT_DIR"] = "/etc/ssl/certs"
    if listening(port):
        sys.exit(f"port {port} is in use")
    server = subprocess.Popen(command, cwd=folder, env=env, stdout=sys.stderr, process_group=0)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{peer.package} did not start")
            time.sleep(0.2)
        # The first worker to start opens the port. The others are close behind.
        time.sleep(2)
        yield server
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def post(peer: Peer, url: str, body: object, headers: dict[str, str]) -> str:
    headers = headers | {
        "Authorization": f"Bearer {peer.token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return str(response.read().decode())
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read().decode()}")
    except OSError as error:
        sys.exit(f"{url} did not answer: {error}")


def check_call(peer: Peer, url: str) -> None:
    name = f"{peer.prefix}read"
    params: dict[str, object] = {"name": name, "arguments": {"policy": "PL-0", "notes": ""}}
    headers = {"MCP-Protocol-Version": peer.revision}
    if peer.revision == MODERN:
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": name}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    reply = post(peer, url, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)
    if '"text":"answered"' not in reply:
        sys.exit(f"a call through {peer.package} got: {reply}")


def main(name: str, upstream: str, port: str, workers: str) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    peer = {"fastmcp": fastmcp, "contextforge": contextforge}[name](upstream, secrets.token_urlsafe(48))
    origin = f"http://127.0.0.1:{port}"
    url = f"{origin}/mcp"
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as folder, serve(peer, port, int(workers), folder) as server:
        if peer.registration:
            post(peer, f"{origin}/gateways", peer.registration, {})
        check_call(peer, url)
        ready = {"url": url, "token": peer.token, "prefix": peer.prefix, "revision": peer.revision}
        print(json.dumps(ready | {"version": version(peer.package)}), flush=True)
        sys.exit(f"{peer.package} ended with status {server.wait()}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A service that takes calls only from Sayso, and learns from the token for whom each one is made."""

import json
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import jwt

ISSUER = os.environ.get("SAYSO_URL", "http://127.0.0.1:8787")
AUDIENCE = "urn:example:notes"
SCOPE = "notes.write"

# This caches the keys, and fetches them again when a token names a new one.
keys = jwt.PyJWKClient(f"{ISSUER}/.well-known/jwks.json")
notes: list[dict[str, object]] = []


def verify(authorization: str) -> dict[str, Any]:
    """The claims of a token that Sayso signed for this service. Raises PyJWTError for any other."""
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise jwt.InvalidTokenError("No bearer token")
    verified = jwt.decode_complete(
        token,
        keys.get_signing_key_from_jwt(token),
        algorithms=["ES256"],  # never the one that the token asks for
        issuer=ISSUER,
        audience=AUDIENCE,  # or a token for another upstream would work here
        options={"require": ["exp", "sub", "act"]},
    )
    if verified["header"].get("typ") != "at+jwt":
        raise jwt.InvalidTokenError("Not an access token")
    claims: dict[str, Any] = verified["payload"]
    return claims


class Notes(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        status, reply = self.add_note()
        body = json.dumps(reply).encode()
        self.send_response(status)
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def add_note(self) -> tuple[HTTPStatus, dict[str, object]]:
        if self.path != "/notes":
            return HTTPStatus.NOT_FOUND, {"error": "No such path"}
        try:
            claims = verify(self.headers.get("Authorization", ""))
        except jwt.PyJWTError as error:
            return HTTPStatus.UNAUTHORIZED, {"error": str(error)}
        if SCOPE not in claims.get("scope", "").split():
            return HTTPStatus.FORBIDDEN, {"error": f"This needs the scope {SCOPE}"}
        try:
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        except (KeyError, TypeError, ValueError):
            return HTTPStatus.BAD_REQUEST, {"error": "The body must be a JSON object with `text`"}

        notes.append({"number": len(notes) + 1, "text": text, "person": claims["sub"], "agent": claims["act"]["sub"]})
        return HTTPStatus.CREATED, notes[-1]


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "9002"))), Notes).serve_forever()

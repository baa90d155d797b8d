"""FastMCP's proxy, for callers with a signed token."""

import os

from fastmcp.server import create_proxy
from fastmcp.server.auth.providers.jwt import JWTVerifier

auth = JWTVerifier(public_key=os.environ["JWT_SECRET_KEY"], algorithm="HS256", issuer="bench", audience="bench")
app = create_proxy(os.environ["UPSTREAM"], auth=auth).http_app(stateless_http=True, json_response=True)

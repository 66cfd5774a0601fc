"""The API key that guards the routes."""

from __future__ import annotations

import secrets

from starlette.types import ASGIApp, Receive, Scope, Send

from stopwhen.errors import RequestError
from stopwhen.server.wire.base import error_response


class RequireKey:
    """Middleware that asks for the API key, on all but the health check and the static page."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in ("/", "/health"):
            scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(key.strip(), self._key):
                fault = "this server needs its API key, as Authorization: Bearer KEY"
                app = error_response(RequestError(fault, code="invalid_api_key", status=401))
        await app(scope, receive, send)

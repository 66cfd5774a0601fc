"""The API keys that guard the routes."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from starlette.types import ASGIApp, Receive, Scope, Send

from stopwhen.errors import RequestError
from stopwhen.server.wire.base import error_response


class RequireKey:
    """Middleware that asks for an API key, on all but the health check and the static page."""

    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        guarded = scope["type"] == "http" and scope["path"] not in ("/", "/health")
        if guarded and not any(map(self._is_key, _offered(scope))):
            fault = "this server needs its API key, as Authorization: Bearer KEY or x-api-key: KEY"
            error = RequestError(fault, code="invalid_api_key", status=401)
            app = error_response(error, scope["path"])
        await app(scope, receive, send)

    def _is_key(self, offered: bytes) -> bool:
        return any(secrets.compare_digest(offered.strip(), key) for key in self._keys)


def _offered(scope: Scope) -> list[bytes]:
    """Both headers count, since a client may fill the one that it does not use with a stand-in."""
    headers = dict(scope["headers"])
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return [token if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b"")]

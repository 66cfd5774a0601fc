"""Middleware that opens each request's record, and tells the client its id."""

from __future__ import annotations

from http.client import responses

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stopwhen.server import log
from stopwhen.server.metrics import Metrics


class RecordRequests:
    """Gives each request an id, and accounts for those refused before any route took them."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        record = log.RequestRecord(trace=Headers(scope=scope).get("x-request-id"))
        log.current.set(record)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                # OpenAI's clients read the first, and Anthropic's the second.
                ids = [(name, record.id.encode()) for name in (b"x-request-id", b"request-id")]
                message = {**message, "headers": [*message.get("headers", ()), *ids]}
                if not record.route and 400 <= message["status"] < 500:
                    self._refused(record, scope["path"], message["status"])
            await send(message)

        return await self._app(scope, receive, send_with_id)

    def _refused(self, record: log.RequestRecord, path: str, status: int) -> None:
        record.route, record.status, record.fault = "other", status, "error"
        record.cause = {"path": path, "reason": responses.get(status)}
        self._metrics.count(record)

"""The routes that report on the server: its models, its health and its metrics."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from stopwhen.engines.protocol import Status
from stopwhen.errors import RequestError
from stopwhen.server.relay import add_relayed_routes
from stopwhen.server.service import Service

logger = logging.getLogger("stopwhen")

Answer = TypeVar("Answer")

#: How long the engine has to say how it is, for `/health` and for `/metrics`.
_HEALTH_SECONDS, _METRICS_SECONDS = 3, 0.5


def add_reporting_routes(app: FastAPI, service: Service) -> None:
    engine = service.engine
    about = {"object": "model", "created": int(time.time()), "owned_by": "stopwhen"}
    status, model_list = _Shared(lambda: engine.status()), _Shared(lambda: engine.model_list())
    of_workers = len(service.settings.occupancy.counts) > 1
    add_relayed_routes(app, service)

    @app.get("/v1/models")
    async def models() -> Response:
        listed = await model_list()
        cards = [about | card for card in listed["data"]]
        return JSONResponse({"object": "list", **listed, "data": cards})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        if card := await engine.model_card(name):
            return JSONResponse(about | card)
        fault = f"{name[:200]!a} is not one of the models at /v1/models"
        raise RequestError(fault, param="model", code="model_not_found", status=404)

    @app.get("/health")
    async def health() -> Response:
        """200 while the engine can serve, and 503 with the reason when it cannot."""
        if not (fault := (await _within(status, _HEALTH_SECONDS)).fault):
            return JSONResponse({"status": "ok"})
        if fault.startswith(("the server at ", "Triton at ")):  # An address, and no key is needed.
            logger.warning("%s", fault)
            fault = "the server behind this one cannot serve; the log has the reason"
        return JSONResponse({"status": "error", "reason": fault}, 503)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counters for Prometheus."""
        # A remote server is not asked: it has no queue to show.
        now = Status() if engine.relays else await _within(status, _METRICS_SECONDS)
        render = partial(service.metrics.render, service.in_flight, now, of_workers=of_workers)
        report = await asyncio.to_thread(render) if of_workers else render()
        return Response(report, media_type=CONTENT_TYPE_LATEST)


class _Shared(Generic[Answer]):
    """A question to the engine, asked once for all who are waiting. Each may open a connection."""

    def __init__(self, ask: Callable[[], Coroutine[Any, Any, Answer]]) -> None:
        self._ask = ask
        self._asking: asyncio.Task[Answer] | None = None

    async def __call__(self) -> Answer:
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        return await asyncio.shield(self._asking)


async def _within(status: _Shared[Status], seconds: float) -> Status:
    try:
        return await asyncio.wait_for(status(), seconds)
    except asyncio.TimeoutError:
        return Status(fault=f"the engine did not answer in {seconds} seconds")

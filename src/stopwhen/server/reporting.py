"""The routes that report on the server: its models, its health and its metrics."""

from __future__ import annotations

import asyncio
import logging
import time

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from stopwhen.engines import Engine
from stopwhen.engines.protocol import Status
from stopwhen.errors import RequestError
from stopwhen.server.relay import add_relayed_routes
from stopwhen.server.service import Service

logger = logging.getLogger("stopwhen")

#: How long the engine has to say how it is, for `/health` and for `/metrics`.
_HEALTH_SECONDS, _METRICS_SECONDS = 3, 0.5


def add_reporting_routes(app: FastAPI, service: Service) -> None:
    engine = service.engine
    about = {"object": "model", "created": int(time.time()), "owned_by": "stopwhen"}
    add_relayed_routes(app, service)

    @app.get("/v1/models")
    async def models() -> Response:
        listed = await engine.model_list()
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
        if not (fault := (await _status(engine, _HEALTH_SECONDS)).fault):
            return JSONResponse({"status": "ok"})
        if fault.startswith(("the server at ", "Triton at ")):  # An address, and no key is needed.
            logger.warning("%s", fault)
            fault = "the server behind this one cannot serve; the log has the reason"
        return JSONResponse({"status": "error", "reason": fault}, 503)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counters for Prometheus."""
        # A remote server is not asked: it has no queue to show.
        status = Status() if engine.relays else await _status(engine, _METRICS_SECONDS)
        report = service.metrics.render(service.in_flight, status)
        return Response(report, media_type=CONTENT_TYPE_LATEST)


async def _status(engine: Engine, seconds: float) -> Status:
    try:
        return await asyncio.wait_for(engine.status(), seconds)
    except asyncio.TimeoutError:
        return Status(fault=f"the engine did not answer in {seconds} seconds")

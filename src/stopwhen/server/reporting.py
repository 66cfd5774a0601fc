"""The routes that report on the server: its models, its health and its metrics."""

from __future__ import annotations

import time

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from stopwhen.server.service import Service


def add_reporting_routes(app: FastAPI, service: Service) -> None:
    engine, started = service.engine, int(time.time())

    @app.get("/v1/models")
    async def models() -> Response:
        about = {"object": "model", "created": started, "owned_by": "stopwhen"}
        listed = [{"id": name, **about} for name in await engine.models()]
        return JSONResponse({"object": "list", "data": listed})

    @app.get("/health")
    async def health() -> Response:
        """200 while the engine can serve, and 503 with the reason when it cannot."""
        if fault := (await engine.status()).fault:
            return JSONResponse({"status": "error", "reason": fault}, 503)
        return JSONResponse({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counters for Prometheus."""
        report = service.metrics.render(service.in_flight, await engine.status())
        return Response(report, media_type=CONTENT_TYPE_LATEST)

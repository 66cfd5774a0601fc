"""The routes that are passed to a remote server untouched.

They are listed one by one, since the operator's key goes with each.
"""

from __future__ import annotations

from fastapi import FastAPI, Request, Response

from stopwhen.server.admission import Admission
from stopwhen.server.service import Service

#: Each of our paths, and the server's: one of OpenAI's routes, or with a `/`, one of its own.
_RELAYED = {
    "/v1/embeddings": "embeddings",
    "/embeddings": "embeddings",
    "/v1/rerank": "rerank",
    "/v1/reranking": "reranking",
    "/rerank": "/rerank",
    "/reranking": "/reranking",
    "/v2/rerank": "/v2/rerank",
}


def add_relayed_routes(app: FastAPI, service: Service) -> None:
    def add(path: str, route: str) -> None:
        async def relay(request: Request) -> Response:
            answer = b""
            with service.metrics.recording(path) as record, Admission(request, service) as admitted:
                await admitted.receive()
                answer = await admitted.attend(service.engine.relay(route, admitted.take_body()))
                record.status, record.fault = 200, "done"
            return Response(answer, media_type="application/json")

        app.add_api_route(path, relay, methods=["POST"], include_in_schema=False)

    for path, route in _RELAYED.items():
        add(path, route)

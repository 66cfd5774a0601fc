"""The FastAPI application and its routes."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from stopwhen import __version__
from stopwhen.engines import Engine
from stopwhen.errors import RequestError, StopwhenError, forget_frames
from stopwhen.params import gradual_json
from stopwhen.server import limits, tokens
from stopwhen.server.admission import Admission
from stopwhen.server.keys import RequireKey
from stopwhen.server.openapi import components, takes
from stopwhen.server.playground import add_playground_routes
from stopwhen.server.recording import RecordRequests
from stopwhen.server.reporting import add_reporting_routes
from stopwhen.server.response import GeneratingResponse
from stopwhen.server.service import Service, Settings
from stopwhen.server.wire.anthropic import MessagesWire
from stopwhen.server.wire.base import error_response
from stopwhen.server.wire.chat import ChatWire
from stopwhen.server.wire.completions import CompletionsWire
from stopwhen.server.wire.llama import LlamaWire
from stopwhen.server.wire.responses import ResponsesWire

Lookup = Callable[[Service, Admission], Awaitable[dict[str, Any]]]


def create_app(engine: Engine, settings: Settings) -> FastAPI:
    """Make the application, which closes the engine when it shuts down."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads = ThreadPoolExecutor(limits.MAX_SMALL_THREADS, "stopwhen-small")
        asyncio.get_running_loop().set_default_executor(threads)
        await engine.warm_up()
        service.heap.tidy()  # Indexing a large vocabulary leaves megabytes to give back.
        yield
        for pool in (service.large_threads, service.dense_threads, service.counting_thread):
            pool.shutdown(wait=False, cancel_futures=True)
        await engine.close()

    app = FastAPI(title="stopwhen", version=__version__, lifespan=lifespan, redoc_url=None)
    service = Service(engine, settings)
    _add_generating_routes(app, service)
    _add_token_routes(app, service)
    add_reporting_routes(app, service)
    add_playground_routes(app, engine)
    for kind in (StopwhenError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    if settings.api_keys:
        app.add_middleware(RequireKey, keys=settings.api_keys)
    # Outside the key, so that 401s are logged.
    app.add_middleware(RecordRequests, metrics=service.metrics)
    if settings.cors:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "request-id", "retry-after"],
        )
    routes = app.openapi
    app.openapi = functools.cache(lambda: routes() | {"components": {"schemas": components()}})  # type: ignore[method-assign]
    return app


def _add_generating_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/chat/completions", openapi_extra=takes("Chat"))
    async def chat() -> Response:
        """Answer a conversation, as OpenAI does."""
        return GeneratingResponse(service, ChatWire)

    @app.post("/v1/completions", openapi_extra=takes("Completion"))
    async def completions() -> Response:
        """Continue a text, as OpenAI does."""
        return GeneratingResponse(service, CompletionsWire)

    @app.post("/completion", openapi_extra=takes("Completion"))
    async def completion() -> Response:
        """Continue a text, and answer in llama-server's shape."""
        return GeneratingResponse(service, LlamaWire)

    @app.post("/v1/responses", openapi_extra=takes("Response"))
    async def responses() -> Response:
        """Answer a conversation, as OpenAI's Responses API does."""
        return GeneratingResponse(service, ResponsesWire)

    @app.post("/v1/messages", openapi_extra=takes("Message"))
    async def messages() -> Response:
        """Answer a conversation, as Anthropic's Messages API does."""
        return GeneratingResponse(service, MessagesWire)

    # llama-server answers without the /v1 too, so clients are often set up that way.
    unversioned = {"/chat/completions": chat, "/completions": completion}
    for path, route in (unversioned | {"/responses": responses, "/messages": messages}).items():
        app.add_api_route(path, route, methods=["POST"], include_in_schema=False)


def _add_token_routes(app: FastAPI, service: Service) -> None:
    def add(path: str, lookup: Lookup, schema: str) -> None:
        async def route(request: Request) -> Response:
            result = ""
            with service.metrics.recording(path) as record, Admission(request, service) as admitted:
                await admitted.receive()
                result = await admitted.run(gradual_json.dumps, await lookup(service, admitted))
                record.status, record.fault = 200, "done"
            return Response(result, media_type="application/json")

        app.post(path, name=lookup.__name__, openapi_extra=takes(schema))(route)

    add("/tokenize", tokens.tokenize, "Tokenize")
    add("/detokenize", tokens.detokenize, "Detokenize")
    add("/apply-template", tokens.apply_template, "Chat")
    add("/v1/responses/input_tokens", tokens.count_input, "Response")
    add("/v1/messages/count_tokens", tokens.count_messages, "Message")


async def _answer_error(request: Request, error: Exception) -> Response:
    path = request.url.path
    if isinstance(error, StopwhenError):
        forget_frames(error)
        return error_response(error, path)
    if isinstance(error, HTTPException):
        fault = f"{error.detail}: {request.method} {path[:200]}"
        response = error_response(RequestError(fault, status=error.status_code), path)
        response.headers.update(error.headers or {})
        return response
    fault = "an internal error; the server's log has the details"
    return error_response(StopwhenError(fault), path)

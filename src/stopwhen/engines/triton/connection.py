"""The gRPC channel to one server, and its failures as `StopwhenError`s."""

from __future__ import annotations

import asyncio
import contextlib
import re
from typing import Any
from urllib.parse import urlsplit

import grpc
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from stopwhen.engines.limits import MAX_MESSAGE_LENGTH, MAX_RESPONSE_BYTES
from stopwhen.errors import EngineError, RequestError, StopwhenError, unsupported

#: Seconds for a question that takes the server no work.
QUICK_SECONDS = 10

_GRPC_PORT = 8001
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    # By default gRPC tries a server that was down less and less often, up to two minutes apart.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
)
_OVERFLOW = re.compile(r"exceeds? max\w* ?(input|seq|num_tokens)", re.IGNORECASE)
_REFUSED_INPUT = re.compile(r"(\w+): (cannot be passed on to .*)")  # by the drop-in model
_NOT_LOADED = re.compile(
    r"unknown model|not ready|no available versions|server (is )?exiting", re.I
)


class Connection:
    """A channel that outlives the server's restarts."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname, _GRPC_PORT if parts.port is None else parts.port
        except ValueError:
            host = None
        if not host or parts.path.strip("/") or parts.query or parts.username or not port:
            raise RequestError("must be a host and a port: triton://host:8001", param="engine")
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._channel: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def blocking_channel(self) -> Any:
        """A channel for start-up, when there is no event loop yet."""
        return grpc.insecure_channel(f"dns:///{self.address}", _OPTIONS)

    async def service(self) -> Any:
        """Triton's gRPC methods."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._channel = grpc.aio.insecure_channel(f"dns:///{self.address}", _OPTIONS)
            self._loop = loop
        if self._channel.get_state() == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            # The server may be back. Until the next attempt, calls would fail without trying.
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._channel.channel_ready(), 1)
        return GRPCInferenceServiceStub(self._channel)

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            await self._channel.close()
        self._channel = self._loop = None

    def broken(self, what: str, *, code: str = "engine_error", status: int = 502) -> EngineError:
        return EngineError(f"Triton at {self.address} {what}", code=code, status=status)

    def lost(self, error: Any) -> EngineError:
        """Explain a failure of gRPC itself."""
        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return self.broken(f"failed with {error.code().name}: {error.details()}")
        return self.broken(
            "is down, restarting or out of reach; check that it is up, and that this is its gRPC "
            f"port, usually {_GRPC_PORT} ({error.details()})",
            code="engine_unavailable",
            status=503,
        )

    def reported(self, message: str) -> StopwhenError:
        """Explain an error in a stream, which comes with no code."""
        message = message.strip()[-MAX_MESSAGE_LENGTH:]  # BLS sends a whole traceback.
        if _OVERFLOW.search(message):
            return RequestError(f"Triton refused: {message}", code="context_length_exceeded")
        if refusal := _REFUSED_INPUT.fullmatch(message):
            return unsupported(refusal[1], refusal[2])
        if _NOT_LOADED.search(message):
            return self.broken(f"is not ready: {message}", code="engine_unavailable", status=503)
        return self.broken(f"failed: {message}")

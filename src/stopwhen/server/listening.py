"""Binds the server's socket, and runs uvicorn on it."""

from __future__ import annotations

import contextlib
import gc
import ipaddress
import logging
import socket
import sys
from collections.abc import Iterator
from dataclasses import replace

import uvicorn

from stopwhen.engines import Engine
from stopwhen.errors import StopwhenError
from stopwhen.server import huge_pages, limits
from stopwhen.server.app import create_app
from stopwhen.server.connections import Connections
from stopwhen.server.files import capacity, raise_file_limit
from stopwhen.server.heap import share_arenas
from stopwhen.server.service import Settings

logger = logging.getLogger("stopwhen")


def bind(host: str, port: int) -> socket.socket:
    """Claim the address. Done before a model is loaded, it reports a taken port at once."""
    with _explained(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        claimed = socket.socket(family, kind, protocol)
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claimed.bind(address)
    # Closing a connection waits for what is buffered to be read, which a client may never do.
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has these.
        milliseconds = int(limits.MAX_STALL_SECONDS * 1000)
        claimed.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        # A connection takes no file until it has data, so none of a burst is taken for silent.
        claimed.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
    return claimed


def warn_if_open(address: str, settings: Settings) -> None:
    if not settings.api_keys and not ipaddress.ip_address(address).is_loopback:
        logger.warning("anyone who can reach %s can use this server; set --api-key", address)


def configure(engine: Engine, settings: Settings, files: int) -> uvicorn.Config:
    """The application and its HTTP server, for a process that may open so many files."""
    room = capacity(files, relays=engine.relays)
    return uvicorn.Config(
        create_app(engine, replace(settings, file_room=room.choices)),
        http=Connections(room.connections).protocol(),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=limits.MAX_IDLE_SECONDS,
        timeout_graceful_shutdown=limits.MAX_DRAIN_SECONDS,
    )


def serve(engine: Engine, settings: Settings, claimed: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then let the requests in hand finish."""
    host, port = claimed.getsockname()[:2]
    config = configure(engine, settings, raise_file_limit())
    with _explained(host, port):  # Another server may have been loading at the same time.
        claimed.listen(config.backlog)
    if settings.occupancy.worker == 0:
        warn_if_open(host, settings)
        shown = f"[{host}]" if ":" in host else host
        logger.info("serving %s on %s at http://%s:%d", engine.model, engine.name, shown, port)
    # Every collection stalls every stream, so they are few and small, and skip what was imported.
    gc.freeze()
    gc.set_threshold(20_000, 1, 100)
    share_arenas()
    if engine.name == "llama.cpp":
        huge_pages.collapse_in_background()
    # Each token passes the GIL on several times, and each time waits this long for a busy thread.
    sys.setswitchinterval(0.0002)
    # uvloop accepts one connection a turn from each listener, which is too few when turns are long.
    # Workers take fewer at a time, so that a burst is spread among them.
    copies = 0 if sys.platform == "win32" else 15 if len(settings.occupancy.counts) == 1 else 3
    claimed.setblocking(False)  # Or `dup` would make it block, for the other workers too.
    with contextlib.ExitStack() as stack:
        more = [stack.enter_context(claimed.dup()) for _ in range(copies)]
        uvicorn.Server(config).run([claimed, *more])


@contextlib.contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StopwhenError(f"cannot listen on {host} port {port}: {error.strerror}") from None

"""The real server, on a thread and a free loopback port."""

import contextlib
import json
import socket
import threading
import time

import uvicorn

from stopwhen.server.listening import bind, configure
from stopwhen.server.service import Settings


@contextlib.contextmanager
def serving(engine, api_key=None, files=4096, **settings):
    """Yield the server's address. The engine is closed at the end."""
    if api_key:
        settings["api_keys"] = [api_key]
    config = configure(engine, Settings(**settings), files)
    config.timeout_graceful_shutdown = 5
    server = uvicorn.Server(config)
    with bind("127.0.0.1", 0) as claimed:
        thread = threading.Thread(target=server.run, args=([claimed],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{claimed.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def eventually(condition, patience=60):
    """Wait for something that another thread brings about."""
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def posting(route, body, *, missing=0):
    """The bytes of a request, whose body may lack its end."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data) + missing}\r\n\r\n".encode() + data


@contextlib.contextmanager
def connected(url, sent):
    """Yield a bare socket, on which those bytes have been sent."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 60) as connection:
        connection.sendall(sent)
        yield connection

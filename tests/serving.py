"""The real server, on a thread and a free loopback port."""

import contextlib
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

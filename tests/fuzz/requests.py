"""Requests to the server's application, called in this process with no socket."""

import asyncio
import json

from stopwhen.server.app import create_app
from stopwhen.server.service import Settings

LOOP = asyncio.new_event_loop()


def application(engine):
    return create_app(engine, Settings())


def post(app, path, body):
    """The status, and each JSON value of the response. An internal error is raised."""
    # JSON has no infinity, but a number can be too large for a float.
    data = json.dumps(body).replace("Infinity", "1e999").encode()
    status, response = LOOP.run_until_complete(_exchange(app, path, data))
    text = response.decode()
    events = [line[5:] for line in text.split("\n") if line.startswith("data:")] or [text]
    return status, [json.loads(e, parse_constant=_refuse) for e in events if e != " [DONE]"]


async def _exchange(app, path, data):
    incoming, sent = asyncio.Queue(), []
    incoming.put_nowait({"type": "http.request", "body": data})

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
    await app(scope | {"headers": [(b"content-type", b"application/json")]}, incoming.get, send)
    return sent[0]["status"], b"".join(message["body"] for message in sent[1:])


def _refuse(constant):
    raise AssertionError(f"the response has {constant}, which is not JSON")

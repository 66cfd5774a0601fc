"""A scripted server, which answers in whatever way a test tells it to, and remembers requests."""

import json
import select
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = b"data: [DONE]\n\n"
#: In a stream: drop the connection, or stay silent until the client does.
DIE, HANG = object(), object()


@dataclass
class Answer:
    """A response that is not a stream."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class Lines(list):
    """A stream of JSON lines, as Ollama's own API sends."""


@dataclass
class Seen:
    path: str
    headers: object
    body: object
    port: int

    @property
    def generates(self):
        is_ollamas = self.path in ("/api/chat", "/api/generate") and "stream" not in self.body
        return "completions" in self.path or is_ollamas


def text(piece, finish=None, *, usage=None, **more):
    """A chunk that reads the same on both routes."""
    choice = {"index": 0, "text": piece, "finish_reason": finish, **more}
    return {"choices": [choice], "usage": usage}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **more}


def says(*pieces, finish="stop"):
    return [*map(text, pieces), text("", finish), DONE]


def refusal(status, message, **fields):
    return Answer({"error": {"message": message, **fields}}, status)


class Upstream(ThreadingHTTPServer):
    """
    Attributes:
        routes: The answers of everything that does not generate.
        script: The answers to the next generating requests, the last of which repeats. Each is an
            `Answer`, a list of chunks, bytes and pauses in seconds, or a function from the body to
            one.
        hung_up: Is set when a client leaves a stream that hangs.
    """

    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.routes = {}
        self.script = [says("ok")]
        self.seen = []
        self.hung_up = threading.Event()
        self.owned_by("someone")

    def owned_by(self, owner, **card):
        self.routes["/v1/models"] = Answer({"data": [{"id": "tiny", "owned_by": owner, **card}]})

    @property
    def bodies(self):
        return [each.body for each in self.seen if each.generates]

    def answer(self, seen):
        self.seen.append(seen)
        if seen.generates:
            answer = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        else:
            answer = self.routes.get(seen.path.partition("?")[0], Answer("no such route", 404))
        return answer(seen.body) if callable(answer) else answer


@contextmanager
def scripted(port=0):
    with Upstream(port) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        answer = self.server.answer(Seen(self.path, self.headers, body, self.client_address[1]))
        if isinstance(answer, Answer):
            self._whole(answer)
        elif answer in (DIE, HANG):
            self._fail(answer)
        else:
            try:
                self._stream(answer)
            except ConnectionError:
                self.server.hung_up.set()
                raise

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def _whole(self, answer):
        plain = isinstance(answer.body, str)
        data = (answer.body if plain else json.dumps(answer.body)).encode()
        kind = "text/html" if plain else "application/json"
        self._begin(
            answer.status, {"Content-Type": kind, "Content-Length": len(data)} | answer.headers
        )
        self.wfile.write(data)

    def _stream(self, events):
        kind, form = "text/event-stream", "data: {}\n\n"
        if isinstance(events, Lines):
            kind, form = "application/x-ndjson", "{}\n"
        self._begin(200, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        for event in events:
            if event in (DIE, HANG):
                self._fail(event)
                return
            if isinstance(event, float):
                time.sleep(event)
                continue
            data = event if isinstance(event, bytes) else form.format(json.dumps(event)).encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _fail(self, how):
        self.close_connection = True
        if how is HANG and select.select([self.connection], [], [], 60)[0]:
            self.server.hung_up.set()

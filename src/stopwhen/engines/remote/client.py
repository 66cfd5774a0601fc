"""The HTTP client of one server. Every way in which it can fail comes out as a `StopwhenError`."""

from __future__ import annotations

import asyncio
import base64
import errno
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import from_json

from stopwhen.engines.limits import MAX_ANSWER_BYTES
from stopwhen.engines.remote.bodies import Encoded, encoded, sendable
from stopwhen.engines.remote.events import EventParser, LineParser
from stopwhen.engines.remote.faults import SHORTEST_KEY, UNAVAILABLE, Faults
from stopwhen.engines.remote.silence import SilenceError, Watch, Watchdog
from stopwhen.errors import EngineError, RequestError, busy
from stopwhen.threads import in_thread

_CONNECT_SECONDS = 10
_LINGER_SECONDS = 0.05
#: What may wait for a slow reader, in each stream, before the server is made to wait instead.
_BUFFER_BYTES = 2**14
_ROUTE = re.compile(r"/(chat/completions|completions|models)$")
_VERSION = re.compile(r"/v\d\w*(/|$)")
#: Azure's older addresses, which have their version in the query.
_DEPLOYMENT = re.compile(r"/openai/deployments/[^/]+$")


@dataclass(frozen=True)
class Address:
    """A server's address, with the parts that may be secret kept out of what is shown.

    Attributes:
        root: Where the routes that are not OpenAI's begin, such as `/tokenize`.
        api: Where OpenAI's routes begin.
        query: What goes after the `?` of every request.
        login: The `user:password` of the address, still quoted.
    """

    root: str
    api: str
    query: str = field(default="", repr=False)
    login: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> Address:
        try:
            parts = urlsplit(url.strip())
            usable = bool(parts.hostname) and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise RequestError("needs a host and a valid port: http://host:8000", param="engine")
        if "@" in parts.path + parts.fragment:  # Read as it stands, a password would be shown.
            raise RequestError("write / # and @ in a login or path as %2F %23 %40", param="engine")
        login, _, host = parts.netloc.rpartition("@")
        path = _ROUTE.sub("", parts.path.rstrip("/"))
        is_whole = _VERSION.search(path) or _DEPLOYMENT.search(path)
        api = f"{parts.scheme}://{host}{path}" + ("" if is_whole else "/v1")
        return cls(api.removesuffix("/v1"), api, parts.query, login)

    def of(self, route: str) -> str:
        """The URL of a route: one of the server's own if it begins with `/`, or else OpenAI's."""
        url = self.root + route if route.startswith("/") else f"{self.api}/{route}"
        return f"{url}?{self.query}" if self.query else url


class EventStream:
    """A response that is being streamed. It is no generator: each one is a cost to every token.

    Attributes:
        receive: Waits for more bytes. There are none only at the end.
        parse: Gives the events that they complete. One that is too long is a `ValueError`.
        watch: The time-out, which its reader has to keep from running out.
    """

    def __init__(self, response: aiohttp.ClientResponse, watch: Watch) -> None:
        has_lines = response.content_type == "application/x-ndjson"
        self._content = response.content
        self.receive = response.content.readany
        self.parse = (LineParser() if has_lines else EventParser()).feed
        self.watch = watch

    async def linger(self) -> None:
        """Wait a moment for the end of the response, so that its connection can be used again."""
        if not self._content.is_eof():
            with suppress(aiohttp.ClientError, asyncio.TimeoutError, OSError):
                await asyncio.wait_for(self._content.wait_eof(), _LINGER_SECONDS)


class Client:
    """Keeps a pool of connections, on whichever event loop is using it.

    Args:
        timeout: Seconds for which the server may stay silent.
    """

    def __init__(self, address: Address, key: str | None, timeout: float) -> None:
        self._address = address
        self._watchdog = Watchdog(timeout)
        self._proxy = _proxy_for(address.root)
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise RequestError("has characters that a header cannot hold", param="engine_key")
        if key and address.login:
            fault = "cannot be sent beside the address's user:password; give one or the other"
            raise RequestError(fault, param="engine_key")
        login = base64.b64encode(unquote(address.login).encode()).decode()
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if key and _DEPLOYMENT.search(address.api) and key.count(".") != 2:
            self._headers["api-key"] = key  # There, only one of Entra's JWTs is a bearer token.
        elif key or login:
            self._headers["Authorization"] = f"Bearer {key}" if key else f"Basic {login}"
        user, _, password = address.login.partition(":")
        password = unquote(password or user)  # Some services take their key as the user.
        values = [value for _, value in parse_qsl(address.query) if len(value) >= SHORTEST_KEY]
        self.faults = Faults(address.root, [key, login, password, address.query, *values])
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sessions: AsyncGenerator[aiohttp.ClientSession] | None = None
        self._closed = False

    async def ask(self, route: str, body: Any = None, *, within: float | None = None) -> Any:
        """Get a route's JSON, or post to it if there is a body."""
        data = None if body is None else await in_thread(encoded, body)
        return _decoded(await self.fetch(route, data, within=within))

    async def fetch(self, route: str, data: bytes | None, *, within: float | None = None) -> bytes:
        """The same for a body and an answer that are only passed on."""
        with self._watched() as watch:
            response = await self._send(route, None if data is None else [data], watch, within)
            answer = await self._read(response, watch)
        if not response.ok:
            raise self.faults.reported(_decoded(answer), response.status, response.headers)
        return answer

    @asynccontextmanager
    async def stream(self, route: str, data: Encoded) -> AsyncIterator[EventStream]:
        """Post to a route for a stream. Leaving before its end hangs up, which cancels it."""
        with self._watched() as watch:
            response = await self._send(route, data, watch)
            try:
                if not response.ok or response.content_type in ("application/json", "text/html"):
                    await self._refuse(response, watch)
                yield EventStream(response, watch)
            finally:
                response.close()

    async def close(self) -> None:
        self._closed = True
        if self._sessions and self._loop is asyncio.get_running_loop():
            await self._sessions.aclose()

    @contextmanager
    def _watched(self) -> Iterator[Watch]:
        """Time a request. aiohttp's errors are replaced, as they hold it, and so the key."""
        try:
            with self._watchdog.watching() as watch:
                yield watch
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, SilenceError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> EngineError:
        if self._closed:
            return EngineError("the engine is closed")
        if isinstance(error, SilenceError):
            fault = f"was silent for {self._watchdog.seconds:g} seconds (engine_timeout)"
            return self.faults.broken(fault, code="engine_timeout", status=504)
        if isinstance(error, asyncio.TimeoutError):
            return self.faults.broken("did not answer in time", code="engine_timeout", status=504)
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return busy("no more files can be opened (ulimit -n)")
        if isinstance(error, aiohttp.ClientConnectorError):
            return self.faults.broken(f"cannot be reached: {error.os_error}", code=UNAVAILABLE)
        if isinstance(error, aiohttp.ClientResponseError):
            return self.faults.broken(f"did not answer in HTTP: {error.message}")
        return self.faults.broken("broke the connection before it had finished", code=UNAVAILABLE)

    async def _send(
        self, route: str, data: Encoded | None, watch: Watch, within: float | None = None
    ) -> aiohttp.ClientResponse:
        session = await self._session()
        sending = session.request(
            "GET" if data is None else "POST",
            self._address.of(route),
            data=None if data is None else sendable(data),
            headers=None if data is None else {"Content-Length": str(sum(map(len, data)))},
            proxy=self._proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=within, sock_connect=_CONNECT_SECONDS),
        )
        response = await watch.wait_for(sending)
        content = response.content
        watch.interrupt = lambda: content.set_exception(SilenceError())
        if 300 <= response.status < 400:
            response.close()
            target = response.headers.get("Location", "another address")
            raise self.faults.broken(f"redirects to {target}; give the final address as the engine")
        return response

    async def _read(self, response: aiohttp.ClientResponse, watch: Watch) -> bytes:
        body = bytearray()
        try:
            while block := await response.content.readany():
                body += block
                if block.strip():  # OpenRouter keeps a connection alive with white space.
                    watch.resume()
                if len(body) > MAX_ANSWER_BYTES:
                    fault = f"sent more bytes than MAX_ANSWER_BYTES ({MAX_ANSWER_BYTES})"
                    raise self.faults.broken(fault)
        finally:
            response.close()
        return bytes(body)

    async def _refuse(self, response: aiohttp.ClientResponse, watch: Watch) -> NoReturn:
        """Raise what a response that should have been a stream says."""
        answer = _decoded(await self._read(response, watch))
        if not response.ok or (isinstance(answer, dict) and answer.get("error")):
            status = None if response.ok else response.status
            raise self.faults.reported(answer, status, response.headers)
        raise self.faults.broken(f"answered with {response.content_type}, not with a stream")

    async def _session(self) -> aiohttp.ClientSession:
        if self._closed:
            raise EngineError("the engine is closed")
        if self._sessions is None or self._loop is not asyncio.get_running_loop():
            self._loop, self._sessions = asyncio.get_running_loop(), self._hold_session()
        return await anext(self._sessions)

    async def _hold_session(self) -> AsyncGenerator[aiohttp.ClientSession]:
        """As a generator, so that the session is closed when its loop ends, whoever forgets to."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=self._headers,
            read_bufsize=_BUFFER_BYTES,
        ) as session:
            while True:
                yield session


def _decoded(answer: bytes) -> Any:
    """As JSON if it is that, or else as text."""
    try:
        return from_json(answer)
    except ValueError:
        return answer.decode(errors="replace")


def _proxy_for(url: str) -> str | None:
    """Read once. aiohttp's own way goes to a thread for every request, and also reads `.netrc`."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)

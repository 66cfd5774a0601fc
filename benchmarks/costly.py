"""Requests that cost a server far more than they cost their client, and a client to send them."""

from __future__ import annotations

import asyncio
import contextlib
import json
import random
import re
import string
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
MB = 2**20
#: What a client saw, if it left before the response had ended, or if the server hung up.
LEFT, CLOSED = "left", "closed"


@dataclass
class Costly:
    """What some clients send at once.

    Attributes:
        make: Gives the bytes for the n-th of them.
        expected: Each status, or name of a limit, that is a right answer. Any client may leave.
        patience: Seconds after which they leave.
        distinct: Whether their bytes differ, so that no cache serves one from another's work.
        fills: Whether they are more than the open files allow, so that anyone may get a 429.
        source: The loopback address that they connect from. Other requests come from the usual one.
    """

    name: str
    make: Callable[[int], bytes]
    expected: str = "200"
    clients: int = 1
    patience: float = 2.0
    distinct: bool = False
    fills: bool = False
    gateway: bool = False
    source: str = "127.0.0.1"

    @cached_property
    def data(self) -> list[bytes]:
        if self.distinct:
            return list(map(self.make, range(self.clients)))
        return [self.make(0)] * self.clients

    async def send(self, url: str) -> Counter[str]:
        clients = []
        for data in self.data:
            clients.append(asyncio.create_task(exchange(url, data, self.patience, self.source)))
            await asyncio.sleep(0.001)  # This loop also times the other requests.
        return Counter(await asyncio.gather(*clients))

    def unexpected(self, outcomes: Counter[str]) -> set[str]:
        return outcomes.keys() - {LEFT, *self.expected.split()}


async def exchange(url: str, data: bytes, patience: float, source: str = "127.0.0.1") -> str:
    """Send some bytes, and return the status of the response, or the limit that it names."""
    port, own = int(url.rpartition(":")[2]), None if source == "127.0.0.1" else (source, 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=own)

    async def upload() -> None:
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(data), 2**16):
                writer.write(data[start : start + 2**16])
                await writer.drain()
                await asyncio.sleep(0)

    async def response() -> str:
        status, tail = (await reader.readline())[9:12].decode(), b""
        with contextlib.suppress(ConnectionError):
            while more := await reader.read(2**16):
                tail = (tail + more)[-16_384:]
        if status != "429" and (limit := re.search(rb"MAX_[A-Z_]+|context_len\w+", tail)):
            return limit[0].decode()
        return "failed" if status == "200" and b'"error":{' in tail else status or CLOSED

    uploading = asyncio.create_task(upload())
    try:
        return await asyncio.wait_for(response(), patience)
    except asyncio.TimeoutError:
        return LEFT
    except ConnectionError:
        return CLOSED
    finally:
        uploading.cancel()
        writer.transport.abort()


def post(route: str, body: Any, *, missing: int = 0, headers: str = "") -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    head = f"POST {route} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}"
    head += f"Content-Type: application/json\r\nContent-Length: {len(data) + missing}\r\n\r\n"
    return head.encode() + data


def text(**params: Any) -> bytes:
    return post(TEXT, {"prompt": "Once", "max_tokens": 3_000, **params})


def chat(content: str = "Hello", route: str = CHAT, **params: Any) -> bytes:
    messages = [{"role": "user", "content": content}]
    return post(route, {"messages": messages, "max_tokens": 3_000, **params})


def words(count: int, seed: int = 0) -> list[str]:
    chance = random.Random(seed)
    return ["".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(count)]


def prose(size: int) -> str:
    return " ".join(words(1_000)) * (size // 9_000)


def schema(properties: int, seed: int) -> dict[str, Any]:
    fields = {name: {"type": "string", "maxLength": 20} for name in words(properties, seed)}
    return {"type": "object", "properties": fields, "additionalProperties": False}


def tools(seed: int) -> list[dict[str, Any]]:
    functions = ({"name": f"f{n}", "parameters": schema(20, 512 * seed + n)} for n in range(512))
    return [{"type": "function", "function": each} for each in functions]


def turns(count: int) -> list[dict[str, str]]:
    content = prose(9_000)[:1_800]
    return [{"role": ("user", "assistant")[n % 2], "content": content} for n in range(count)]


def calls(count: int) -> list[dict[str, Any]]:
    function = {"name": "f", "arguments": f'{{"a":[{"[]," * 33_000}0]}}'}
    return [{"role": "assistant", "tool_calls": [{"function": function}]}] * count


def blocks(kind: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": [{"type": kind, "text": "a"}] * 16_000}] * 6


AMBIGUOUS = "root ::= text\ntext ::= text text | [a-zA-Z ,.]"
UNIQUE = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 500}
ENDLESS = {"ignore_eos": True}
TOO_LONG = "context_length_exceeded"


def _rule(**fields: Any) -> bytes:
    return text(**ENDLESS, stop_when=fields)


def _header(seed: int) -> str:
    patterns = [{"type": "regex", "pattern": rf"(?i)\b{w}\w{{0,90}}!"} for w in words(500, seed)]
    return f"X-Stop-When: {json.dumps(patterns)}\r\n"


# fmt: off
COSTLY = [
    # Masks, tokenizing and compiling.
    Costly("an ambiguous grammar", lambda _: text(**ENDLESS, grammar=AMBIGUOUS),
           "200 MAX_MASK_ITEMS MAX_MASK_FUEL MAX_OPEN_ITEMS MAX_MASK_SECONDS", patience=3),
    Costly("9,000 forced, ambiguous characters", lambda _: text(
        grammar='root ::= [ab] x "c"{9000} "."\nx ::= x x | "c"'),
        "200 MAX_MASK_SECONDS MAX_MASK_ITEMS", patience=3),
    Costly("a long start in an ambiguous grammar", lambda _: text(
        grammar=AMBIGUOUS, start=prose(9_000)[:4_000], n=6), "MAX_FOLLOW_SECONDS", patience=5),
    Costly("32,000 control tokens, n=6", lambda _: text(prompt="<|im_end|>" * 32_000, n=6),
           TOO_LONG, patience=0.5),
    Costly("six 2,000-property schemas, which leave", lambda n: text(json_schema=schema(2_000, n)),
           clients=6, distinct=True, patience=0.3),
    Costly("four lists of 512 tools, which leave", lambda n: chat(tools=tools(n)),
           f"200 {TOO_LONG}", clients=4, distinct=True, patience=1),
    Costly("n=128 with DRY", lambda _: text(n=128, max_tokens=2, dry_multiplier=0.8)),
    Costly("n=128 with 64 DRY breakers", lambda _: text(
        n=128, max_tokens=2, dry_multiplier=0.8, dry_sequence_breakers=[*string.printable[:64]])),
    Costly("n=128, 65,000 characters of logit_bias", lambda _: text(
        n=128, max_tokens=2, logit_bias=[[prose(72_000)[:65_000], 0.01]])),
    # Products of limits.
    Costly("n=128, 3,000 tokens each", lambda _: text(**ENDLESS, n=128, stream=True)),
    Costly("128 prompts of 2,000 tokens", lambda _: text(
        prompt=[[100 + n] * 2_000 for n in range(128)], max_tokens=1)),
    Costly("n=16, 1,000 tokens, 100 alternatives", lambda _: chat(
        **ENDLESS, n=16, max_tokens=1_000, logprobs=True, top_logprobs=100), "MAX_HELD_LOGPROBS"),
    Costly("n=8, the same, which is within the limit", lambda _: chat(
        **ENDLESS, n=8, max_tokens=1_000, logprobs=True, top_logprobs=100), patience=40),
    Costly("an echo of 4,000 tokens, 100 alternatives", lambda _: text(
        prompt=[100] * 4_000, echo=True, logprobs=100, max_tokens=1, stream=True), patience=20),
    # Large bodies.
    Costly("a 2 MB chat, n=128", lambda _: chat(prose(2 * MB), n=128), TOO_LONG),
    Costly("a chat of 4,095 messages, 7 MB", lambda _: chat(messages=turns(4_095)), TOO_LONG),
    Costly("a chat of 7 MB of control tokens", lambda _: chat("<|im_end|>" * 700_000),
           "MAX_QUOTED_CONTROLS"),
    Costly("8 MB of empty arrays", lambda _: text(prompt=[[]] * 2_700_000), "MAX_JSON_PARTS"),
    Costly("twenty such bodies", lambda _: text(prompt=[[]] * 2_700_000), "MAX_JSON_PARTS 429",
           clients=20),
    Costly("the same in the arguments of 80 calls", lambda _: chat(messages=calls(80)),
           "MAX_JSON_PARTS", patience=5),
    Costly("a million stops", lambda _: text(stop=[1] * 10**6), "MAX_STOPS", patience=5),
    Costly("250,000 unknown fields", lambda _: text(**dict.fromkeys(words(250_000), 1)), "400"),
    Costly("/detokenize, 8 MB", lambda _: post("/detokenize", {"tokens": [40_000] * 1_390_000}),
           patience=8),
    Costly("/tokenize, 8 MB", lambda _: post("/tokenize", {"content": prose(7 * MB)}),
           "MAX_TOKENIZED_TEXT"),
    Costly("/tokenize, 1 MB", lambda _: post("/tokenize", {"content": prose(MB)}), patience=5),
    Costly("/tokenize, 100,000 control tokens", lambda _: post(
        "/tokenize", {"content": "<|im_end|>" * 100_000}), patience=5),
    Costly("/tokenize, one word of 250,000 letters", lambda _: post(
        "/tokenize", {"content": "a" * 250_000}), patience=5),
    Costly("/apply-template, 7 MB", lambda _: chat(route="/apply-template", messages=turns(4_095))),
    # The other APIs.
    Costly("/v1/responses, 96,000 parts", lambda _: post(
        "/v1/responses", {"input": blocks("input_text")}), TOO_LONG),
    Costly("/v1/responses, 7 MB", lambda _: post("/v1/responses", {"input": turns(4_095)}),
           TOO_LONG),
    Costly("/v1/responses, 7 MB of metadata to repeat", lambda _: post("/v1/responses", {
        "input": "a", "max_output_tokens": 1, "stream": True, "metadata": {"a": [1.5] * 1_400_000},
    }), "MAX_REPEATED_VALUES", patience=8),
    Costly("/v1/messages, 96,000 blocks", lambda _: chat(
        route="/v1/messages", messages=blocks("text")), TOO_LONG),
    Costly("count_tokens, 1 MB", lambda _: chat(
        route="/v1/messages/count_tokens", messages=turns(501)), patience=5),
    Costly("X-Stop-When, 500 patterns", lambda n: post(
        TEXT, {"prompt": "a", "max_tokens": 50}, headers=_header(n)),
        "200 MAX_WORK_PER_TOKEN", clients=4, distinct=True),
    # Actions, votes and checked schemas.
    Costly("four bans of 20,000 phrases", lambda n: text(
        banned_strings=words(20_000, n), max_tokens=50), clients=4, distinct=True),
    Costly("a ban of every vowel", lambda _: text(**ENDLESS, banned_strings=list("aeiou"))),
    Costly("1,024 retries", lambda _: _rule(
        type="regex", pattern="[a-m]", action="retry", retries=1_024)),
    Costly("a validator that never passes", lambda _: _rule(
        type="require", expr="size(text) < 0", retries=1_024, every="line")),
    Costly("1,024 inserts", lambda _: _rule(type="regex", pattern=r"\w", insert="!", times=1_024)),
    Costly("an insert of 65,000 characters", lambda _: _rule(
        type="regex", pattern=r"\w", insert=prose(72_000)[:65_000]), f"200 {TOO_LONG}"),
    Costly("a vote of 128 that never settles", lambda _: text(
        **ENDLESS, n=128, max_tokens=200, vote={"lead": 128})),
    Costly("a checked schema, 500 unique items", lambda _: text(json_schema=UNIQUE, n=4)),
    # Sockets and uploads.
    Costly("1,030 silent sockets", lambda _: b"", "429 408 closed", clients=1_030, patience=3),
    Costly("1,030 unfinished headers", lambda _: b"GET /health HTTP/1.1\r\nHo", "429 408 closed",
           clients=1_030, patience=3),
    Costly("1,030 unfinished small bodies", lambda _: post(TEXT, b"{", missing=9),
           "429 408 closed", clients=1_030, patience=3),
    Costly("headers of 8 MB", lambda _: b"GET /health HTTP/1.1\r\nA: " + b"a" * 8 * MB,
           "MAX_HEAD_BYTES closed"),
    Costly("50,000 pipelined requests", lambda _: b"GET /health HTTP/1.1\r\n\r\n" * 50_000,
           "429 closed"),
    Costly("100 paused uploads of 8 MB", lambda _: post(TEXT, b" " * (8 * MB - 9), missing=9),
           "429 closed", clients=100, patience=3),
    # In front of a server.
    Costly("gateway: 600 streams", lambda _: chat("SLOW", stream=True), "200 429", clients=600,
           patience=6, fills=True, gateway=True),
    Costly("gateway: 600 streams, from another address", lambda _: chat("SLOW", stream=True),
           "200 429", clients=600, patience=6, fills=True, gateway=True, source="127.0.0.2"),
    Costly("gateway: a 2 MB chat, n=128", lambda _: chat(prose(2 * MB), n=128), patience=8,
           gateway=True),
    Costly("gateway: 20 chats of 2 MB that fail", lambda _: chat("REFUSE" + prose(2 * MB)), "502",
           clients=20, gateway=True),
    Costly("gateway: 50 streams that are dropped", lambda _: chat("DROP", stream=True),
           "failed 502", clients=50, gateway=True),
    Costly("gateway: 100 requests that hang", lambda _: chat("HANG"), clients=100, patience=1,
           gateway=True),
    Costly("gateway: embeddings, 7 MB in and 21 MB out", lambda _: post(
        "/v1/embeddings", {"input": prose(7 * MB)}), gateway=True),
]
# fmt: on

"""Clients that ask, hang up and send nonsense at random, under caps on memory and open files.

    python -m benchmarks.soak [real] [quick] [gateway] [ROUNDS]

`real` checks the replies of SmolLM2-135M. `quick` adds every costly request of the isolation
benchmark, and `gateway` the failures of a server behind. It exits with 1 on a wrong reply, a lost
slot, or memory or open files that grow.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import random
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp
import psutil

from benchmarks.capped import SLOTS, capped, gateway, quick_server
from benchmarks.costly import COSTLY, Costly, chat, post, prose, text
from benchmarks.servers import MODEL, Server

CLIENTS, QUEUE, CONTEXT = 64, 48, 256
#: Beside the costly requests, how many ordinary clients there are, and how many send those.
BYSTANDERS, SENDERS = 8, 4
ROUNDS, SECONDS_A_ROUND = 6, 12
MOST_GROWTH = 1.02
#: By then a gateway has closed its idle connections to the server behind: twice aiohttp's 15 s.
POOL_SECONDS = 31

#: Batching changes rounding. So a question is used only if, asked alone, each token of its answer
#: has at least this log-probability (about 0.6), which rounding does not overturn.
LEAST_LOGPROB = -0.5

ROUTE = "/v1/completions"
ENDLESS = {"prompt": "Once", "ignore_eos": True, "stream": True}
BAD = [
    '{"prompt": ',
    "[" * 5_000,
    *(
        json.dumps({"prompt": "a", **fault})
        for fault in (
            {"temprature": 1},
            {"max_tokens": "many"},
            {"stop_regex": "(a"},
            {"grammar": "root ::= missing"},
            {"grammar": 'root ::= "a"', "start": "b", "stream": True},
            {"prompt": [10**9]},
            {"prompt": "word " * 5_000, "stream": True},
            {"prompt": ["fits", "word " * 5_000]},
        )
    ),
]
#: What is sent besides the rows of the isolation benchmark, with the quick model and the gateway.
ABORTED = Costly(
    "aborted uploads",
    lambda _: post(ROUTE, b" " * 8_000_000, missing=9),
    "429 closed",
    clients=10,
    patience=0.5,
)
BEHIND = [
    Costly("a vote that fails", lambda _: chat("REFUSE", vote=True), "502"),
    Costly("a dropped stream", lambda _: chat("DROP", "/v1/messages", stream=True), "failed 502"),
    Costly("a failed response", lambda _: post("/v1/responses", {"input": "REFUSE"}), "502"),
    Costly("a large chat that hangs", lambda _: chat("HANG" + prose(2**22)), clients=8),
    Costly("a ban", lambda _: text(banned_strings=["4"]), clients=8),
    *(each for each in COSTLY if "1,030" in each.name),
]


class QueueFull(Exception):
    """A 429, which is a right answer when there are more clients than places."""


class Crowd:
    def __init__(self, session: aiohttp.ClientSession, server: Server) -> None:
        self.tally: Counter[str] = Counter()
        self.faults: list[str] = []
        self._session = session
        self._url = server.url
        self._port = int(server.url.rpartition(":")[2])
        self._numbers: list[int] = []

    async def choose_questions(self) -> None:
        for number in range(10, 90, 5):
            request = _counting(number) | {"logprobs": 0}
            async with self._session.post(ROUTE, json=request) as response:
                (choice,) = (await response.json())["choices"]
            sure = min(choice["logprobs"]["token_logprobs"]) >= LEAST_LOGPROB
            if sure and choice["text"] == _counted(number):
                self._numbers.append(number)
        if len(self._numbers) <= SLOTS:
            self.faults.append(f"the model is sure of only {len(self._numbers)} questions")

    async def client(
        self, acts: dict[str, int], chance: random.Random, over: asyncio.Event
    ) -> None:
        """Do one thing after another. `acts` has the weight of each method."""
        while not over.is_set():
            (name,) = chance.choices(list(acts), list(acts.values()))
            try:
                await getattr(self, name)(chance)
                self.tally[name.replace("_", " ")] += 1
            except QueueFull:
                self.tally["429"] += 1
                await asyncio.sleep(1)

    async def send(self, costly: list[Costly]) -> None:
        """Take costly requests off a list that others share. Any may find the server full."""
        while costly:
            each = costly.pop()
            outcomes = await each.send(self._url)
            self.tally["costly"] += outcomes.total()
            if wrong := each.unexpected(outcomes) - {"429"}:
                self.faults.append(f"{each.name} got {wrong}")

    async def relayed(self, chance: random.Random) -> None:
        last = chance.randrange(1, 10)
        request = {"prompt": "Count", "stop_regex": str(last), "stream": chance.random() < 0.5}
        await self._expect(request, ["".join(f" {each}" for each in range(last + 1))])
        await asyncio.sleep(0.1)

    async def counting(self, chance: random.Random) -> None:
        """The answer comes from the model, so it is wrong if a slot's cache is."""
        number, choices = chance.choice(self._numbers), chance.choice([1, 1, 2])
        request = _counting(number) | {"n": choices, "stream": chance.random() < 0.5}
        await self._expect(request, [_counted(number)] * choices)

    async def grammar(self, chance: random.Random) -> None:
        """The grammar is new each time, so the cache of grammars fills and turns over."""
        ticket = chance.randrange(10**6)
        shape = {"grammar": f'root ::= "No. {ticket}" [!?] [a-z]+', "start": "No."}
        stop = {"type": "regex", "pattern": r"(?<=\d)[!?]", "keep": False}
        await self._expect({"prompt": "Ticket", **shape, "stop_when": stop}, [f"No. {ticket}"])

    async def hang_up(self, chance: random.Random) -> None:
        """Leave while waiting for a slot, in the middle of the reply, or never having read it."""
        request = ENDLESS | {"stream": chance.random() < 0.7}
        await self._abandon(json.dumps(request).encode(), 0, chance.uniform(0, 3))

    async def half_a_body(self, chance: random.Random) -> None:
        await self._abandon(b'{"prompt": "a', 100, chance.uniform(0, 0.5))

    async def bad_request(self, chance: random.Random) -> None:
        body = chance.choice(BAD)
        async with self._post(body) as response:
            if response.status != 400:
                self.faults.append(f"{body[:80]} got {response.status}")

    async def metrics(self) -> str:
        async with self._session.get("/metrics") as response:
            return await response.text()

    async def queue(self) -> list[float]:
        """How many choices are running, and how many waiting."""
        report = await self.metrics()
        return [float(each) for each in re.findall(r"(?m)^stopwhen_queue\S+ (.*)", report)]

    async def check_empty(self) -> None:
        deadline = time.monotonic() + 10
        while (queue := await self.queue()) != [0, 0] and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if queue != [0, 0]:
            self.faults.append(f"with no clients, running and waiting are {queue}")

    async def check_slots(self) -> None:
        """The server can run as many replies at once as it has slots."""
        async with contextlib.AsyncExitStack() as stack:
            streams = [
                await stack.enter_async_context(self._post(json.dumps(ENDLESS)))
                for _ in range(SLOTS)
            ]
            for stream in streams:
                await stream.content.readline()
            if (queue := await self.queue()) != [SLOTS, 0]:
                self.faults.append(f"with a client for each slot, running and waiting are {queue}")

    async def _expect(self, request: dict[str, Any], expected: list[str]) -> None:
        async with self._post(json.dumps(request)) as response:
            body = await response.text()
        texts = [""] * len(expected)
        for event in re.findall(r"(?m)^(?:data: )?(\{.*)", body):
            for choice in json.loads(event).get("choices", ()):
                texts[choice["index"]] += choice["text"]
        if texts != expected:
            self.faults.append(f"{request} got {response.status} {texts}")

    @contextlib.asynccontextmanager
    async def _post(self, body: str):
        headers = {"Content-Type": "application/json"}
        async with self._session.post(ROUTE, data=body, headers=headers) as response:
            if response.status == 429 and "Retry-After" in response.headers:
                raise QueueFull
            yield response

    async def _abandon(self, body: bytes, missing: int, seconds: float) -> None:
        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: soak\r\nContent-Type: application/json\r\n"
        writer.write(f"{head}Content-Length: {len(body) + missing}\r\n\r\n".encode() + body)
        await asyncio.sleep(seconds)
        writer.transport.abort()


def _counting(number: int) -> dict[str, Any]:
    prompt = "".join(f" {each}," for each in range(number - 5, number))
    return {"prompt": prompt, "temperature": 0, "max_tokens": 12, "stop_regex": r"\d+, \d+"}


def _counted(number: int) -> str:
    return f" {number}, {number + 1}"


class Mix(NamedTuple):
    """A server, and what is sent to it in each round. Without `slots`, it is a gateway."""

    start: Callable[[], contextlib.AbstractContextManager[Server]]
    clients: int
    acts: dict[str, int]
    costly: list[Costly]
    slots: bool = True


_LOCAL = {"grammar": 2, "hang_up": 3, "half_a_body": 1, "bad_request": 2}
_SIZES = ("--parallel", str(SLOTS), "--context", str(CONTEXT), "--max-queue", str(QUEUE))
MIXES = {
    "real": Mix(lambda: capped(MODEL, *_SIZES), CLIENTS, _LOCAL | {"counting": 4}, []),
    "quick": Mix(
        quick_server, BYSTANDERS, _LOCAL, [ABORTED, *(each for each in COSTLY if not each.gateway)]
    ),
    "gateway": Mix(
        gateway,
        BYSTANDERS,
        {"relayed": 4, "hang_up": 1, "half_a_body": 1},
        [ABORTED, *BEHIND, *(each for each in COSTLY if each.gateway)],
        slots=False,
    ),
}


async def soak(server: Server, mix: Mix, rounds: int) -> list[str]:
    process, chances = psutil.Process(server.process.pid), list(map(random.Random, range(CLIENTS)))
    sizes, files = [], []
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(server.url, connector=connector) as session:
        crowd = Crowd(session, server)
        if "counting" in mix.acts:
            await crowd.choose_questions()
        for number in range(rounds):
            over, costly = (
                asyncio.Event(),
                random.Random(number).sample(mix.costly, len(mix.costly)),
            )
            clients = (crowd.client(mix.acts, chance, over) for chance in chances[: mix.clients])
            asking = asyncio.gather(*clients)
            senders = (crowd.send(costly) for _ in range(SENDERS))
            await asyncio.gather(asyncio.sleep(SECONDS_A_ROUND), *senders)
            over.set()
            await asking
            await crowd.check_empty()
            if mix.slots:
                await crowd.check_slots()
            is_compared = number in (1, rounds - 1)
            await asyncio.sleep(POOL_SECONDS if is_compared and not mix.slots else 1.5)
            sizes.append(process.memory_info().rss / 1e6)
            files.append(process.num_fds())
            print(f"round {number + 1}: {sizes[-1]:.0f} MB", file=sys.stderr, flush=True)
        faults = crowd.faults + re.findall(r'(?m)^.*status="50[03].*', await crowd.metrics())
    print(f"Requests: {', '.join(f'{name} {count}' for name, count in crowd.tally.most_common())}")
    print(f"MB of memory after each round: {', '.join(f'{size:.0f}' for size in sizes)}")
    print(f"Open files after each round: {', '.join(map(str, files))}")
    # Caches and the allocator's pools fill over the first rounds.
    if sizes[-1] > sizes[rounds // 2] * MOST_GROWTH or files[-1] > files[1]:
        faults.append("memory or open files grew")
    return faults


if __name__ == "__main__":
    found, rounds = [], next((int(each) for each in sys.argv[1:] if each.isdecimal()), ROUNDS)
    for name in [each for each in sys.argv[1:] if each in MIXES] or MIXES:
        print(f"\n{name}:", flush=True)
        with MIXES[name].start() as server:
            found += asyncio.run(soak(server, MIXES[name], rounds))
    print(*found[:20], f"Faults: {len(found)}", sep="\n")
    sys.exit(bool(found))

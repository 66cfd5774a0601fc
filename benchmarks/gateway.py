"""What `stopwhen serve --engine URL` costs: in speed, in memory, and in tokens past a stop.

    python -m benchmarks.gateway [speed] [stopwhen] [llama-server]
    python -m tests.vllm_server python -m benchmarks.gateway vllm

It prints Markdown tables, and exits with 1 if a target is missed. It needs Linux, for `/proc`.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import uvloop

from benchmarks.scripted_load import Load
from benchmarks.servers import MODEL, llama_server, stopwhen_server

MOST_ADDED_MS = 2
LEAST_CHUNKS_A_SECOND = 10_000
MOST_GROWTH = 1.05
MOST_TOKENS_PAST = 3

#: These read every chunk, and neither fire nor hold anything back.
RULES = {"stop": "§§", "stop_regex": r"Answer: \d+", "stop_when": {"type": "loop"}}
STREAMS, ROUNDS = 256, 4

#: A server's address, and a function that counts the steps that its model has run.
Counted = tuple[str, Callable[[], float]]


async def speed() -> bool:
    async with Load(RULES) as load:
        with await asyncio.to_thread(_Gateway, load.url) as gateway:
            print(
                "| streams | offered a second | delivered | gateway's CPU | added at the median |"
            )
            print("|---|---|---|---|---|")
            _, alone = await _row(load, gateway, streams=1, pace=100, seconds=3)
            _, busy = await _row(load, gateway, streams=STREAMS, pace=10, seconds=5)
            await _row(load, gateway, streams=STREAMS, pace=20, seconds=5)
            rounds, sizes = [], []
            for _ in range(ROUNDS):
                rounds.append(await _row(load, gateway, streams=STREAMS, pace=42, seconds=8))
                sizes.append(gateway.megabytes())
    print(
        f"\nMB of memory after each of the last rounds: {', '.join(f'{mb:.0f}' for mb in sizes)}\n"
    )
    rate, added = map(statistics.median, zip(*rounds, strict=True))
    return (
        max(alone, busy, added) < MOST_ADDED_MS
        and rate >= LEAST_CHUNKS_A_SECOND
        and sizes[-1] <= sizes[0] * MOST_GROWTH
    )


async def _row(
    load: Load, gateway: _Gateway, *, streams: int, pace: int, seconds: int
) -> tuple[float, float]:
    """Read the same streams directly and through the gateway. Return its rate and added delay."""
    direct = await load.run(load.url, streams, pace, 3)
    spent, began = gateway.cpu_seconds(), time.monotonic()
    through = await load.run(gateway.url, streams, pace, seconds)
    share = (gateway.cpu_seconds() - spent) / (time.monotonic() - began)
    added = (through.median_delay - direct.median_delay) * 1000
    print(
        f"| {streams} | {streams * pace:,} | {through.rate:,.0f} | {share:.0%} | {added:.2f} ms |"
    )
    return through.rate, added


class _Gateway:
    """The server under test, held to one core, with the load kept on the others."""

    def __init__(self, upstream: str) -> None:
        self._cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(self._cores)})  # It inherits this thread's.
        self._running = stopwhen_server("--engine", upstream, model=None)
        self.url, process = self._running.__enter__()
        self._proc = Path(f"/proc/{process.pid}")

    def __enter__(self) -> _Gateway:
        os.sched_setaffinity(0, self._cores - {max(self._cores)} or self._cores)
        return self

    def __exit__(self, *failure: Any) -> None:
        os.sched_setaffinity(0, self._cores)
        self._running.__exit__(*failure)

    def cpu_seconds(self) -> float:
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int((self._proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextmanager
def on_stopwhen() -> Iterator[Counted]:
    from stopwhen.engines import open_engine
    from tests.serving import serving

    engine: Any = open_engine(MODEL, None, {})
    with serving(engine) as url:
        yield url, lambda: engine.scheduler.sampled


@contextmanager
def on_llama_server() -> Iterator[Counted]:
    def passes() -> float:
        with urlopen(f"{server.url}/metrics") as report:
            return float(re.findall(r"\nllamacpp:n_decode_total (\S+)", report.read().decode())[0])

    with llama_server("--metrics") as server:
        yield server.url, passes


@contextmanager
def on_vllm() -> Iterator[Counted]:
    from tests.vllm_server import vllm_server

    with vllm_server() as server:
        yield server.url, server.steps.count


ENGINES = {"stopwhen": on_stopwhen, "llama-server": on_llama_server, "vllm": on_vllm}


def tokens_past_a_stop(name: str) -> bool:
    """Compare the steps of a reply that a rule ends with those of one told its length ahead."""
    with ENGINES[name]() as (url, steps), stopwhen_server("--engine", url, model=None) as gateway:

        def cost(**params: object) -> tuple[float, int]:
            body = {"prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10,", "temperature": 0, **params}
            before, headers = steps(), {"Content-Type": "application/json"}
            request = Request(f"{gateway.url}/v1/completions", json.dumps(body).encode(), headers)
            with urlopen(request) as response:
                tokens = json.load(response)["usage"]["completion_tokens"]
            time.sleep(1)
            return steps() - before, tokens

        past = []
        for number in range(12, 22):
            stopped, tokens = cost(stop=f" {number},", max_tokens=500)
            past.append(stopped - cost(max_tokens=tokens)[0])
    print(f"| {name} | {statistics.median(past):g} | {max(past):g} |")
    return max(past) <= MOST_TOKENS_PAST


def main(names: list[str]) -> int:
    if not set(names) <= {"speed", *ENGINES}:
        sys.exit(__doc__)
    met = [uvloop.run(speed())] if "speed" in names else []
    if engines := [name for name in names if name in ENGINES]:
        print("| engine | tokens past a stop, median of 10 | most |\n|---|---|---|")
        met += map(tokens_past_a_stop, engines)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["speed", "stopwhen", "llama-server"]))

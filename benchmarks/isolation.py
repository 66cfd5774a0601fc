"""What a costly request does to a small one beside it, and to `/health`.

    python -m benchmarks.isolation [--busy] [WORDS ...]

With words, it runs only the rows whose names have any of them. It exits with 1 on a miss. On a
machine that has other work, `--busy` counts the server's processor time in place of the clock's.
"""

from __future__ import annotations

import asyncio
import gc
import statistics
import sys
import time

import psutil

from benchmarks.capped import gateway, quick_server
from benchmarks.costly import COSTLY, Costly, chat, exchange
from benchmarks.servers import Server

MOST_TIMES, MOST_ADDED, MOST_HEALTH = 3, 0.2, 0.2
#: How long the probes go on after the costly clients have gone, which shows work left behind.
AFTERMATH = 0.3

SMALL = chat(max_tokens=10, ignore_eos=True)
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"


class Probe:
    """Sends one request again and again."""

    def __init__(self, server: Server, data: bytes) -> None:
        self.seconds: list[float] = []
        self.outcomes: set[str] = set()
        self._url = server.url
        self._process = psutil.Process(server.process.pid)
        self._data = data

    async def run(self, over: asyncio.Event) -> None:
        while not over.is_set():
            began = self._now()
            self.outcomes.add(await exchange(self._url, self._data, patience=20))
            self.seconds.append(self._now() - began)
            await asyncio.sleep(0.03)

    def _now(self) -> float:
        return sum(self._process.cpu_times()[:2]) if "--busy" in sys.argv else time.monotonic()


async def alone(server: Server) -> float:
    probe, over = Probe(server, SMALL), asyncio.Event()
    asyncio.get_running_loop().call_later(1.5, over.set)
    await probe.run(over)
    return statistics.median(probe.seconds)


async def beside(server: Server, costly: Costly, usual: float) -> bool:
    """Print a row, and return whether it meets the targets."""
    process, over = psutil.Process(server.process.pid), asyncio.Event()
    small, health, sizes = Probe(server, SMALL), Probe(server, HEALTH), []

    async def weigh() -> None:
        while not over.is_set():
            sizes.append(process.memory_info().rss)
            await asyncio.sleep(0.05)

    assert costly.data  # It is made before the clock starts.
    gc.collect()
    gc.disable()  # A pause of this process would be taken for the server's.
    watching = asyncio.gather(small.run(over), health.run(over), weigh())
    outcomes = await costly.send(server.url)
    await asyncio.sleep(AFTERMATH)
    over.set()
    await watching
    del costly.data

    allowed = {"200", "429"} if costly.fills else {"200"}
    misses = {
        "slow": max(small.seconds) > max(MOST_TIMES * usual, usual + MOST_ADDED),
        "health": max(health.seconds) > MOST_HEALTH,
        "refused": small.outcomes - allowed or health.outcomes != {"200"},
        "outcome": costly.unexpected(outcomes),
    }
    missed = ", ".join(name for name, happened in misses.items() if happened)
    got = (f"{count} × " * (costly.clients > 1) + name for name, count in outcomes.most_common())
    cells = [costly.name, ", ".join(got), f"{max(small.seconds):.3f}", f"{max(health.seconds):.3f}"]
    cells.append(f"{max(sizes) / 1e6:.0f}" + (f" **MISS: {missed}**" if missed else ""))
    print(f"| {' | '.join(cells)} |", flush=True)
    return not missed


async def measure(server: Server, rows: list[Costly]) -> bool:
    usual = await alone(server)
    print(f"| {'gateway: ' * rows[0].gateway}nothing (the median) | | {usual:.3f} | | |")
    return all([await beside(server, costly, usual) for costly in rows])


def main(words: list[str]) -> bool:
    chosen = [each for each in COSTLY if not words or any(word in each.name for word in words)]
    print("| Beside | Which got | Slowest small request, s | Slowest `/health`, s | Peak MB |")
    print("|---|---|---|---|---|")
    met = True
    for start, is_gateway in ((quick_server, False), (gateway, True)):
        if rows := [each for each in chosen if each.gateway == is_gateway]:
            with start() as server:
                met &= asyncio.run(measure(server, rows))
    return met


if __name__ == "__main__":
    sys.exit(not main([each for each in sys.argv[1:] if each != "--busy"]))

"""stopwhen with rules on, beside llama-server with none: one source, one file, taking turns.

    python -m benchmarks.speed [WORD]...    # only the rows whose names have one of the words

Each row first tries several settings of each server, and goes on with the fastest.
"""

import asyncio
import contextlib
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.servers import MODEL, Server, llama_server, running
from benchmarks.speed import work
from tests.quick_model import quick_model

#: Trials of each setting, and rounds of the fastest. The quick model's are short, and vary more.
TURNS, QUICK_TURNS = (2, 7), (4, 11)
MOST_EXTRA_MEGABYTES = 150

#: They are checked at every token, and seldom fire.
RULES = {
    "stop": ["\nObservation:", "<END>"],
    "stop_regex": r"(?s)~~~.+?~~~",
    "stop_when": {"type": "loop"},
}

PLAIN = ["", "--kv-unified", "--backend-sampling", "--kv-unified --backend-sampling"]
#: With the quick model, a second thread may cost more than it adds.
THREADS = ["--threads 1", "--threads 2"]
QUICK = [f"{threads} {more}".strip() for threads in THREADS for more in PLAIN]
SIMPLE = "--spec-type ngram-simple --spec-ngram-simple-size-n {} --spec-ngram-simple-size-m {}"
NGRAMS = [
    *(f"--spec-type ngram-{kind}" for kind in ("simple", "mod", "map-k")),
    *(SIMPLE.format(*sizes) for sizes in ((4, 24), (3, 8))),
]


def unmapped(*settings: str) -> dict[str, Sequence[str]]:
    """llama-server's settings and ours, with the weights read into memory. It speeds both up."""
    theirs = [f"{each} --load-mode none".strip() for each in settings]
    return {"theirs": theirs, "ours": ["--no-mmap"]}


class Row(NamedTuple):
    """Some work, the least ratio that meets its target, and the settings that each server tries."""

    name: str
    work: work.Work
    target: float
    theirs: Sequence[str] = ("",)
    ours: Sequence[str] = ("",)
    vocabulary: int | None = None
    slots: int = 8


ROWS = [
    *(
        Row(
            f"quick, {size:,} words, {clients} at once",
            work.free_text(clients, tokens),
            target,
            QUICK,
            THREADS,
            size,
            max(clients, 8),
        )
        for size in (49_000, 150_000)
        for clients, tokens, target in ((1, 512, 1.0), (8, 256, 1.3), (32, 128, 1.3))
    ),
    Row("135M, free text, 1 at once", work.free_text(1, 96), 0.98, **unmapped(*PLAIN, NGRAMS[1])),
    Row("135M, free text, 8 at once", work.free_text(8, 96), 1.0, **unmapped(*PLAIN)),
    Row("an edit, against its default", work.edit, 1.5),
    Row("an edit, against its n-grams", work.edit, 1.0, **unmapped(*NGRAMS)),
    Row("six free fields under a schema", work.records, 2.0, **unmapped(*PLAIN[:2], NGRAMS[-1])),
    Row("first token, 500 read", work.cold_prompt, 1 / 1.1),
    Row("first token, 500 cached", work.cached_prompt, 1 / 1.1),
]


class Contender(NamedTuple):
    """A running server. For stopwhen, `decoding[0]` is its seconds in `llama_decode` so far."""

    server: Server
    flags: str
    rules: dict[str, Any]
    decoding: Any = (0.0,)

    def run(self, row: Row, turn: int) -> tuple[float, float]:
        """Its rate, and the share of the time that went to `llama_decode`."""
        began, before = time.perf_counter(), self.decoding[0]
        rate = asyncio.run(row.work(self.server.url, self.rules, turn))
        return rate, (self.decoding[0] - before) / (time.perf_counter() - began)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


@contextlib.contextmanager
def contender(row: Row, flags: str, *, ours: bool) -> Iterator[Contender]:
    model = str(quick_model(row.vocabulary)) if row.vocabulary else MODEL
    if not ours:
        with llama_server(*flags.split(), model=model, parallel=row.slots) as server:
            yield Contender(server, flags, {})
        return
    with tempfile.NamedTemporaryFile() as file:
        decoding = np.memmap(file.name, np.float64, "w+", shape=1)
        command = [sys.executable, "-m", "benchmarks.speed.timed", file.name, "serve", model]
        command += ["--parallel", str(row.slots), "--context", "2048", *flags.split()]
        with running(command) as server:
            yield Contender(server, flags, RULES, decoding)


def fastest(row: Row, entrants: list[Contender], trials: int) -> Contender:
    """The one that comes closest to each trial's best, since the machine's pace drifts."""
    turns = range(trials if len(entrants) > 1 else 1)  # A lone one is only warmed up.
    rates = np.array([[each.run(row, turn)[0] for each in entrants] for turn in turns])
    return entrants[np.median(rates / rates.max(1, keepdims=True), 0).argmax()]


def compare(row: Row) -> bool:
    """Print a row, whose ratio is the median of the rounds' ratios, and say whether it is met."""
    trials, count = QUICK_TURNS if row.vocabulary else TURNS
    with contextlib.ExitStack() as servers:
        entrants = (
            [servers.enter_context(contender(row, each, ours=us)) for each in settings]
            for us, settings in ((True, row.ours), (False, row.theirs))
        )
        ours, theirs = (fastest(row, each, trials) for each in entrants)
        rounds = []
        for turn in range(trials, trials + count):
            pair = [each.run(row, turn) for each in (ours, theirs)[:: 1 if turn % 2 else -1]]
            (mine, share), (other, _) = pair[:: 1 if turn % 2 else -1]
            rounds.append((mine, other, mine / other, share))
        extra = ours.peak_megabytes() - theirs.peak_megabytes()
    mine, other, ratio, share = map(statistics.median, zip(*rounds, strict=True))
    met = ratio >= row.target and extra <= MOST_EXTRA_MEGABYTES
    cells = [row.name, f"{mine:,.4g}", f"{other:,.4g}", f"{ratio:.2f}", f"{row.target:.2f}"]
    cells += [f"{share:.0%}", f"{extra:+.0f}", ours.flags, theirs.flags, "" if met else "MISSED"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


if __name__ == "__main__":
    print(
        "| Work | stopwhen | llama-server | Ratio | Target | In llama_decode | MB | Ours | Theirs |"
    )
    chosen = [row for row in ROWS if any(word in row.name for word in sys.argv[1:] or [""])]
    sys.exit(not all([compare(row) for row in chosen]))  # noqa: C419

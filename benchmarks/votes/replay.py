"""Votes on recorded samples, through `AsyncLLM`, beside other rules for ending them.

    python -m benchmarks.votes.replay samples.jsonl [--shuffles 50] [--plot docs/votes.svg]

Each row is one `model` on one question: the `gold` answer, and the `answers` and `lengths` of its
samples. An engine plays each sample back as a boxed answer, which `answer()` stops at. The peers
are given the same readings of the same answers.

One order of the samples leaves a question or two to chance, which is more than these rules differ
by. So the vote's own `Tally` is also run on shuffles, once it has given what the whole path did.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import stopwhen as sw
from benchmarks.votes import peers
from stopwhen.engines.protocol import Engine, Request, Step
from stopwhen.generation.ballot import Ballot, answer_of
from stopwhen.generation.tally import Tally
from stopwhen.params.vote import DEFAULT_LEAD

#: Points of accuracy that the default may lose to the vote of all the samples.
TOLERANCE = 0.3
OURS, FIXED = "stopwhen", "A fixed number"
LEADS = (1, 2, 3, 4, 5, 6, 8)
PEERS = {
    "Adaptive-Consistency": (peers.adaptive_consistency, (0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)),
    "Early-Stopping Self-Consistency": (peers.early_stopping, (2, 3, 4, 5, 8)),
    FIXED: (peers.fixed, (1, 3, 5, 8, 12, 16, 24, 40)),
}

Row = dict[str, Any]
#: The winning answer, the samples drawn, and their tokens.
Outcome = tuple[Hashable | None, int, int]


class Score(NamedTuple):
    """Percent right, samples for each question, and percent of the tokens of all the samples."""

    right: float
    samples: float
    tokens: float


class Playback(Engine):
    """Takes a prompt for the number of a row, and a seed for that of a sample."""

    name = model = "playback"
    supports = frozenset({"seed"})

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[AsyncIterator[Step]]:
        row, sample = self._rows[int(str(request.prompt))], request.params["seed"]

        async def steps() -> AsyncIterator[Step]:
            yield Step(boxed(row["answers"][sample]), tokens=row["lengths"][sample], finish="stop")

        yield steps()

    async def close(self) -> None:
        pass


def boxed(answer: str | None) -> str:
    return f"\\boxed{{{answer}}}" if answer else ""


@cache
def reading(text: str) -> Hashable | None:
    return identity(answer_of(sw.Choice(text=text, finish_reason="stop"), {}))


@cache
def identity(answer: str | None) -> Hashable | None:
    return Ballot.of(answer).identity if answer else None


def score(rows: list[Row], outcomes: list[Outcome]) -> Score:
    """Models count length in different units, so tokens are a share for each, then averaged."""
    spent: Counter[str] = Counter()
    whole: Counter[str] = Counter()
    for row, (_, _, tokens) in zip(rows, outcomes, strict=True):
        spent[row["model"]] += tokens
        whole[row["model"]] += sum(row["lengths"])
    winners, samples, _ = zip(*outcomes, strict=True)
    right = fmean(won == identity(row["gold"]) for row, won in zip(rows, winners, strict=True))
    share = fmean(spent[row["model"]] / whole[row["model"]] for row in rows)
    return Score(100 * right, fmean(samples), 100 * share)


async def whole_path(rows: list[Row], lead: int) -> list[Outcome]:
    replies = await sw.AsyncLLM(engine=Playback(rows)).complete(
        [str(number) for number in range(len(rows))],
        n=len(rows[0]["answers"]),
        vote={"lead": lead},
        stop_when=sw.answer(),
        seed=0,
    )
    return [
        (identity(reply.vote.answer), len(reply.choices), reply.usage.completion_tokens)
        for reply in replies
    ]


def by_tally(answers: peers.Answers, lead: int) -> int:
    tally, drawn = Tally(len(answers), lead), 0
    while drawn < len(answers) and (needed := tally.needed):
        for answer in answers[drawn : drawn + needed]:
            tally.add(drawn, None if answer is None else Ballot("", answer))
            drawn += 1
    return drawn


def outcomes_by_rule(rows: list[Row]) -> dict[tuple[str, float], list[Outcome]]:
    outcomes = defaultdict(list)
    for row in rows:
        # Small integers stand for the answers, since they are quick to compare.
        readings = [reading(boxed(answer)) for answer in row["answers"]]
        answers = [None if each is None else readings.index(each) for each in readings]
        for name, (rule, settings) in {OURS: (by_tally, LEADS), **PEERS}.items():
            for setting in settings:
                drawn = rule(answers, setting)
                counts = Counter(answer for answer in answers[:drawn] if answer is not None)
                winner = readings[counts.most_common(1)[0][0]] if counts else None
                outcomes[name, setting].append((winner, drawn, sum(row["lengths"][:drawn])))
    return outcomes


def shuffled(row: Row, chance: random.Random) -> Row:
    order = chance.sample(range(len(row["answers"])), len(row["answers"]))
    return row | {name: [row[name][at] for at in order] for name in ("answers", "lengths")}


def samples_for(right: float, curve: Iterable[Score]) -> float:
    """The fewest samples at which a rule is so accurate, on straight lines between its settings."""
    for low, high in pairwise(curve):
        if low.right < right <= high.right:
            share = (right - low.right) / (high.right - low.right)
            return low.samples + share * (high.samples - low.samples)
    return math.inf


def report(title: str, orders: Iterable[list[Row]]) -> tuple[dict[str, dict[float, Score]], bool]:
    """Print the mean scores over some orders. Return them, and whether the target was met."""
    runs = defaultdict(list)
    for rows in orders:
        for method, outcomes in outcomes_by_rule(rows).items():
            runs[method].append(score(rows, outcomes))
    curves: dict[str, dict[float, Score]] = defaultdict(dict)
    print(f"\n{title}\n\n| Rule | Setting | Right | Samples | Tokens |\n|---|---|---|---|---|")
    for (name, setting), results in runs.items():
        mean = curves[name][setting] = Score(*map(fmean, zip(*results, strict=True)))
        print("| {} | {} | {:.2f}% | {:.1f} | {:.1f}% |".format(name, setting, *mean))

    ours, everything = curves[OURS][DEFAULT_LEAD], curves[FIXED][max(curves[FIXED])]
    theirs = {name: samples_for(ours.right, curves[name].values()) for name in PEERS}
    print(f"\nThe default is {ours.right - everything.right:+.2f} points from all the samples.")
    print(f"It draws {ours.samples:.1f}. For the same accuracy:")
    for name, samples in theirs.items():
        print(f"- {name}:", "no setting reaches it" if samples == math.inf else f"{samples:.1f}")
    is_accurate = ours.right >= everything.right - TOLERANCE
    return curves, is_accurate and ours.samples < min(theirs.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--shuffles", type=int, default=50)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.samples.read_text().splitlines()]

    if asyncio.run(whole_path(rows, DEFAULT_LEAD)) != outcomes_by_rule(rows)[OURS, DEFAULT_LEAD]:
        sys.exit("The whole path and the tally disagree.")
    curves, met = report("In the recorded order, where the whole path gives the same:", [rows])
    if count := arguments.shuffles:
        chance = random.Random(0)
        orders = ([shuffled(row, chance) for row in rows] for _ in range(count))
        curves, met = report(f"The mean of {count} shuffles:", orders)
    if arguments.plot:
        from benchmarks.votes.plot import draw

        draw(curves, curves[FIXED][max(curves[FIXED])].right, arguments.plot)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

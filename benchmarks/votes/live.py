"""One sample, all `n` and a vote, on the default model and 40 arithmetic questions.

    python -m benchmarks.votes.live results.jsonl [--minutes 7] [--threads 1]

It adds to the file after each question, and carries on from there when run again. The ways take
turns on each question, with one seed, so that a busy machine slows them alike.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import stopwhen as sw
from stopwhen.generation.ballot import Ballot, answer_of
from stopwhen.generation.tally import Tally

QUESTIONS, N = 40, 16
SHARED: dict[str, Any] = {"temperature": 0.7, "max_tokens": 160}
WAYS: dict[str, dict[str, Any]] = {
    "one sample": {},
    f"all {N}": {"n": N},
    "a vote, with `answer()`": {"n": N, "vote": True, "stop_when": sw.answer()},
}
#: The wording, the answer, and the range of the two numbers.
KINDS = [
    ("A shelf holds {} books, and {} more are added. How many are there now?", int.__add__, 11, 99),
    ("Mia has {} stamps and gives away {}. How many are left?", int.__sub__, 11, 99),
    ("There are {} boxes with {} pens in each. How many pens are there?", int.__mul__, 3, 19),
    ("A farm has {} hens and {} ducks. How many birds does it have?", int.__add__, 101, 999),
]
#: So small a model keeps to a format only if it is shown one.
EXAMPLES = {
    "Tom has 5 red cars and 8 blue cars. How many cars has he?": "5 + 8 = 13.\nAnswer: 13",
    "A bag has 6 nuts. How many nuts are in 4 bags?": "4 * 6 = 24.\nAnswer: 24",
}


def question(number: int) -> tuple[str, int]:
    wording, solve, *bounds = KINDS[number % len(KINDS)]
    chance = random.Random(number)
    smaller, larger = sorted(chance.randint(*bounds) for _ in range(2))
    shots = "".join(f"Question: {asked}\n{solved}\n\n" for asked, solved in EXAMPLES.items())
    return f"{shots}Question: {wording.format(larger, smaller)}\n", solve(larger, smaller)


def majority(reply: sw.Reply) -> str | None:
    tally = Tally(len(reply.choices), None)
    for choice in reply.choices:
        answer = answer_of(choice, {"stop": ["Question:"]})
        tally.add(choice.index, Ballot.of(answer) if answer else None)
    return tally.vote().answer


def measure(llm: sw.LLM, number: int) -> dict[str, dict[str, float]]:
    prompt, gold = question(number)
    llm.complete(prompt, max_tokens=1)  # so that no way pays for the prompt more than another
    results = {}
    for way, params in WAYS.items():
        began = time.perf_counter()
        # The usual stop of an evaluation, without which the model would ask itself more questions.
        reply = llm.complete(prompt, seed=1000 * number, stop="Question:", **SHARED, **params)
        seconds = time.perf_counter() - began
        answer = reply.vote.answer if reply.vote else majority(reply)
        results[way] = {
            "right": answer is not None and Ballot.of(answer).identity == gold,
            "samples": len(reply.choices),
            "tokens": reply.usage.completion_tokens,
            "seconds": seconds,
        }
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="pause after so long")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    options = {"threads": arguments.threads} if arguments.threads else {}
    with arguments.results.open("a+") as file, sw.LLM(context=512, **options) as llm:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        while len(rows) < QUESTIONS and time.monotonic() < deadline:
            rows.append(measure(llm, len(rows)))
            print(json.dumps(rows[-1]), file=file, flush=True)

    print(f"| | Right, of {len(rows)} | Samples | Tokens | Seconds |\n|---|---|---|---|---|")
    for way in WAYS:
        totals = (sum(row[way][name] for row in rows) for name in rows[0][way])
        print(f"| {way} |", " | ".join(f"{total:,.0f}" for total in totals), "|")
    return int(len(rows) < QUESTIONS)


if __name__ == "__main__":
    sys.exit(main())

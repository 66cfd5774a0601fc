"""What a long list of banned phrases costs: `python -m benchmarks.actions.phrases`.

It prints a Markdown table, and exits with 1 if a target is missed. The phrases are made of the
text's own words, so that many begin to match, and none is in it. Times are processor time, the best
of several interleaved rounds.
"""

from __future__ import annotations

import random
import re
import sys
import time
from pathlib import Path

import stopwhen as sw
from benchmarks.rules import ROUNDS, tokens

SIZES = (16, 10_000)
MOST_RATIO = 2
TOKENS = 4_000


def phrases_for(text: str, count: int) -> list[str]:
    rng, words = random.Random(0), re.findall("[a-z]+", text.lower())
    said, phrases = " ".join(words), set[str]()
    while len(phrases) < count:
        if (phrase := " ".join(rng.choices(words, k=rng.randint(2, 4)))) not in said:
            phrases.add(phrase)
    return sorted(phrases)


def main() -> None:
    pieces = tokens("", Path(__file__).parents[2].joinpath("README.md").read_text(), TOKENS)
    rules, builds, costs = {}, {}, dict.fromkeys(SIZES, float("inf"))
    for size in SIZES:
        form = {"type": "ban", "phrases": phrases_for("".join(pieces), size), "action": "stop"}
        builds[size] = []
        for _ in range(2):  # Each request parses its rule anew.
            began = time.process_time()
            rules[size] = sw.rule(form)
            builds[size].append(time.process_time() - began)
    for _ in range(ROUNDS):
        for size, rule in rules.items():
            watcher, began = sw.Watcher(rule), time.process_time()
            for piece in pieces:
                watcher.feed(piece)
            costs[size] = min(costs[size], (time.process_time() - began) / TOKENS)
            assert watcher.stopped_by is None

    print("| phrases | the first request | each later one | a token |\n|---|---|---|---|")
    for size in SIZES:
        first, later = (1e3 * seconds for seconds in builds[size])
        print(f"| {size:,} | {first:.1f} ms | {later:.1f} ms | {costs[size] * 1e6:.1f} µs |")
    few, many = SIZES
    print(f"\n{many:,} cost {costs[many] / costs[few]:.2f} times what {few} do, for each token.")
    sys.exit(costs[many] > MOST_RATIO * costs[few] or builds[many][1] > builds[many][0] / 10)


if __name__ == "__main__":
    main()

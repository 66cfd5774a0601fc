"""What `answer()` reads in real outputs, beside math-verify.

    pip install math-verify
    python -m benchmarks.votes.extraction domains.jsonl [--show]

It takes the `text`, or else the `reasoning`, of the English rows in the domain `reasoning` that do
not loop. Two readings agree if math-verify finds them equal. The file has no gold answers, so
`--show` prints each difference, to be judged.
"""

from __future__ import annotations

import argparse
import json
import logging
import sys
import time
from collections import Counter
from pathlib import Path

from math_verify import parse, verify

import stopwhen as sw
from stopwhen.rules.answer import last_answer


def first_answer(text: str) -> str | None:
    stream = sw.watch((text[at : at + 4] for at in range(0, len(text), 4)), sw.answer())
    for _ in stream:
        pass
    return stream.stopped_by and stream.stopped_by.groups["answer"]


def compare(ours: str | None, theirs: list[object]) -> str:
    if not (ours and theirs):
        return "only `answer()`" if ours else "only math-verify" if theirs else "neither"
    return "the same" if verify(theirs, parse(f"\\boxed{{{ours}}}")) else "different"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", type=Path)
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = [json.loads(line) for line in arguments.outputs.read_text().splitlines()]

    counts: Counter[tuple[str, str, str]] = Counter()
    seconds = characters = 0.0
    for number, row in enumerate(rows):
        if row["domain"] != "reasoning" or row["label"] not in ("ordinary", "healthy"):
            continue
        part = "text" if row["text"].strip() else "reasoning"
        if len((text := row[part]).encode()) > 1.2 * len(text):  # It is not in English.
            continue
        theirs = parse(text)
        began = time.perf_counter()
        last = last_answer(text)
        seconds, characters = seconds + time.perf_counter() - began, characters + len(text)
        for which, ours in (("first", first_answer(text)), ("last", last)):
            outcome = compare(ours, theirs)
            counts[part, which, outcome] += 1
            if arguments.show and outcome not in ("the same", "neither"):
                print(f"{number} {part} {which}: {ours!r}, {theirs[-1:]}, {text[-120:]!r}")

    outcomes = ("the same", "different", "only `answer()`", "only math-verify", "neither")
    print("| Part | Our answer |", " | ".join(outcomes), "|\n" + "|---" * 7 + "|")
    for part, which in sorted({key[:2] for key in counts}, reverse=True):
        cells = (str(counts[part, which, outcome]) for outcome in outcomes)
        print(f"| {part} | the {which} |", " | ".join(cells), "|")
    print(f"\n{characters / seconds / 1e6:.1f} million characters a second.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

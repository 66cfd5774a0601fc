"""What going back and inserting save, on the default model: `python -m benchmarks.actions.savings`.

It prints Markdown, and exits with 1 if a target is missed. Everything is counted in tokens.
"""

from __future__ import annotations

import operator
import sys
from collections import Counter
from typing import Any

import stopwhen as sw

MOST_TOKENS_OF_REGENERATING = 0.5
MOST_ATTEMPTS = 10

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
CALL = r"<calc>(\d+) ([-+*]) (\d+)</calc>"
EXAMPLE = """Q: A box has 12 rows of 34 eggs. 56 break. How many are left?
A: There are <calc>12 * 34</calc> = 408 eggs. That leaves <calc>408 - 56</calc> = 352 eggs.

Q: A hall has {} rows of {} seats. {} are taken. How many are left?
A:"""
SUMS = [(47, 83, 129), (64, 59, 871), (38, 92, 455), (73, 26, 1002), (85, 67, 3019)]

KINDS = [
    *("animals", "fruits", "countries", "sports", "vegetables", "musical instruments", "colours"),
    *("cities", "jobs", "birds", "flowers", "tools", "drinks", "languages", "fish", "trees"),
]


def calculator(llm: sw.LLM) -> bool:
    def calculate(match: sw.StoppedBy) -> str:
        left, sign, right = (match.groups[number] or "" for number in (1, 2, 3))
        return f" = {OPERATORS[sign](int(left), int(right))}"

    # Each token that goes through the model, with its place.
    read: Counter[tuple[int, int]] = Counter()
    runner: Any = llm._inner._engine.scheduler._runner
    run = runner.run

    def counting(batch: Any) -> Any:
        read.update(each for entry in batch for each in enumerate(entry.tokens, entry.position))
        return run(batch)

    runner.run = counting
    calls = right = tokens = twice = 0
    for rows, seats, taken in SUMS:
        read.clear()
        reply = llm.complete(
            EXAMPLE.format(rows, seats, taken),
            stop_when=sw.regex(CALL, insert=calculate),
            stop="\n",
            temperature=0,
            max_tokens=100,
        )
        calls += len(reply.actions)
        right += f"= {rows * seats - taken}" in reply.text
        tokens, twice = tokens + read.total(), twice + read.total() - len(read)
    runner.run = run
    print(
        f"The calculator: {len(SUMS)} requests made {calls} calls, and {right} got the answer. "
        f"Of {tokens} tokens read, {twice} were read twice.\n"
    )
    return calls >= len(SUMS) and not twice


def is_valid(answer: str) -> bool:
    """No item of a list is over 16 characters, has the letter p, or comes twice."""
    items = [line.lstrip("0123456789.-* ").strip().lower() for line in answer.splitlines()]
    items = [item for item in items if item]
    return len(set(items)) == len(items) and all(len(it) <= 16 and "p" not in it for it in items)


def validator(llm: sw.LLM) -> bool:
    prompts = [f"List eight {kind}, one on each line. Give only the names." for kind in KINDS]
    params: dict[str, Any] = {"start": "1.", "stop": "\n9.", "temperature": 0.8, "max_tokens": 400}
    by_line = llm.chat(prompts, seed=0, stop_when=sw.require(is_valid, every="line"), **params)
    passed = [each for each in by_line if each.finish_reason == "stop" and is_valid(each.text)]
    spent = sum(reply.usage.completion_tokens for reply in by_line)

    failing, regenerating = prompts, 0
    for seed in range(MOST_ATTEMPTS):
        replies = llm.chat(failing, seed=seed, **params) if failing else []
        regenerating += sum(reply.usage.completion_tokens for reply in replies)
        failing = [
            each for each, got in zip(failing, replies, strict=True) if not is_valid(got.text)
        ]

    lines = sum(len(reply.text.strip().splitlines()) for reply in passed) / max(len(passed), 1)
    print(f"| {len(prompts)} lists | valid | tokens |\n|---|---|---|")
    print(
        f'| `require(every="line")` | {len(passed)}, of {lines:.1f} lines on average | {spent:,} |'
    )
    valid = len(prompts) - len(failing)
    print(f"| regenerating, up to {MOST_ATTEMPTS} times | {valid} | {regenerating:,} |")
    return len(passed) >= valid and spent <= MOST_TOKENS_OF_REGENERATING * regenerating


if __name__ == "__main__":
    # The tokens of a discarded draft may be read again, which is no cost of inserting.
    with sw.LLM(context=512, speculation=False) as model:
        reads_once = calculator(model)
    with sw.LLM(parallel=16, context=512) as model:
        sys.exit(not (validator(model) and reads_once))

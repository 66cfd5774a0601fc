"""How many of JSONSchemaBench's schemas are taken, and whether what passes them is valid.

    python -m benchmarks.schemas jsonschemabench/maskbench/data [--replies 100] [--keep FILE]

The data is at github.com/guidance-ai/jsonschemabench: schemas, with instances that are labelled
valid or not. Replies are judged by `jsonschema-rs`, which shares no code with the check.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jsonschema_rs

import stopwhen as sw
from stopwhen.grammar import JsonSchema, accepts
from stopwhen.grammar.checking import split

TARGET = 0.95
MAX_TOKENS = 512
#: Characters of the schema that the model is shown.
SHOWN = 600

Result = dict[str, Any]


def coverage(case: dict[str, Any]) -> Result:
    """Whether a schema is taken, and how many of its invalid instances could be a reply."""
    given, began = JsonSchema(case["schema"]), time.thread_time()
    try:
        mask, rule = split(given)
    except sw.RequestError as error:
        return {"refused": error.message}
    seconds = time.thread_time() - began

    def passes(text: str) -> bool:
        if rule is None:
            return accepts(mask, text)
        matcher = rule.matcher("", True)  # It gets no help from the mask.
        return not (matcher.feed(text) or matcher.finish())

    invalid = [each["data"] for each in case.get("tests", ()) if not each["valid"]]
    return {
        "by": "mask and check" if rule else "mask" if mask == given else "mask, without a format",
        "seconds": seconds,
        "invalid": len(invalid),
        "passed": sum(passes(json.dumps(each, ensure_ascii=False)) for each in invalid),
    }


def reply(llm: sw.LLM, case: dict[str, Any]) -> Result:
    schema = case["schema"]
    prompt = f"Write a short example of JSON for this schema.\n\n{json.dumps(schema)[:SHOWN]}"
    try:
        choice = llm.chat(prompt, json_schema=schema, max_tokens=MAX_TOKENS, seed=0).choices[0]
    except sw.StopwhenError as error:
        return {"end": "failed", "text": str(error), "retries": 0}
    if choice.finish_reason == "stop":
        end = f"finished, {verdict(schema, choice.text)}"
    else:
        end = "cut at a fault" if choice.stopped_by else "out of tokens"
    return {"end": end, "text": choice.text, "retries": len(choice.actions)}


def verdict(schema: Any, text: str) -> str:
    try:
        judge = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError):
        return "under a schema that the judge refuses"
    return "valid" if judge.is_valid(json.loads(text)) else "INVALID"


class Results:
    """Results by name. With a file to keep them in, a run goes on where the last one stopped."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._kept: dict[str, Result] = dict(map(json.loads, lines))

    def get(self, task: str, case: Path, work: Callable[[dict[str, Any]], Result]) -> Result:
        if (name := f"{task} {case.name}") not in self._kept:
            self._kept[name] = work(json.loads(case.read_text()))
            if self._path:
                with self._path.open("a") as file:
                    file.write(json.dumps([name, self._kept[name]]) + "\n")
        return self._kept[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="if not the default one")
    parser.add_argument("--threads", type=int, help="for the model")
    parser.add_argument("--every", type=int, default=1, help="take one schema in this many")
    parser.add_argument("--replies", type=int, default=100, help="schemas to give the model")
    parser.add_argument("--keep", type=Path, help="a file of results, to resume from")
    options = parser.parse_args()
    results = Results(options.keep)

    cases = sorted(options.data.glob("*.json"))[:: options.every]
    covered = {case: results.get("coverage", case, coverage) for case in cases}
    taken = {case: each for case, each in covered.items() if "by" in each}
    for way, count in Counter(each.get("by", "refused") for each in covered.values()).items():
        print(f"{way}: {count} of {len(cases)} schemas")
    invalid, passed = (sum(each[key] for each in taken.values()) for key in ("invalid", "passed"))

    harder = [case for case, each in taken.items() if each["by"] != "mask"]
    random.Random(0).shuffle(harder)
    replies: list[Result] = []
    if sample := harder[: options.replies]:
        with sw.LLM(options.model, threads=options.threads) as llm, ThreadPoolExecutor(8) as pool:
            ask = partial(results.get, "reply", work=partial(reply, llm))
            replies = list(pool.map(ask, sample))
    ends = Counter(each["end"] for each in replies)
    for end, count in ends.most_common():
        retried = sum(each["end"] == end and each["retries"] > 0 for each in replies)
        print(f"{end}: {count} of {len(replies)} replies, of which {retried} went back")

    share, wrong = len(taken) / len(cases), ends["finished, INVALID"]
    targets = {
        f"{share:.1%} of schemas are taken (target: {TARGET:.0%})": share >= TARGET,
        f"{passed} of {invalid} invalid instances pass (target: none)": not passed,
        f"{wrong} of {len(replies)} replies finish invalid (target: none)": not wrong,
    }
    for line, met in targets.items():
        print("met   " if met else "MISSED", line)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())

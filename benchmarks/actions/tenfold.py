"""Bans, retries, inserts, votes, checked schemas and the two newer routes, at ten times their size.

    python -m benchmarks.actions.tenfold [WORD...]

Each job is posted to a real server over a scripted engine, so that no model's growth hides ours.
Two are also run on the quick model, for what a new request costs a local engine. The two sizes take
turns, and the growth is the median ratio of the process's CPU time. It exits with 1 on a miss.
"""

from __future__ import annotations

import gc
import random
import statistics
import string
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import httpx

from stopwhen.engines import open_engine
from tests.quick_model import quick_model
from tests.scripted import ScriptedEngine
from tests.serving import serving

#: "About ten times", with room for noise.
MOST_GROWTH = 12.5
RUNS = 5
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


class Job(NamedTuple):
    """A request, what the engine says to each of its own, and how to tell that it was all done.

    Attributes:
        scripts: As for `ScriptedEngine`. With none, the quick model answers.
    """

    body: dict[str, Any]
    scripts: Sequence[Iterable[str]]
    is_done: Callable[[dict[str, Any]], object]
    route: str = CHAT


def words(count: int) -> list[str]:
    """New ones each time, so that no cache helps."""
    return [" " + "".join(random.choices(string.ascii_lowercase, k=6)) for _ in range(count)]


def said(stretches: Iterable[list[str]]) -> list[Iterable[str]]:
    """One script, which each request takes up where the last one ended."""
    return [iter([token for stretch in stretches for token in stretch])]


def acted(times: int) -> Callable[[dict[str, Any]], bool]:
    return lambda reply: len(reply["choices"][0]["actions"]) >= times


def stopped(reply: dict[str, Any]) -> bool:
    return bool(reply["choices"][0]["finish_reason"] == "stop")


def phrases(count: int) -> Job:
    banned = ["".join(words(3)).strip() for _ in range(count)]
    return Job({"stop_when": {"type": "ban", "phrases": banned}}, [words(200)], stopped)


def actions(count: int, **action: Any) -> Job:
    """One in every 40 tokens, beside a `loop` rule, which has the most state to restore."""
    rules = [{"type": "regex", "pattern": "!", **action}, {"type": "loop"}]
    return Job({"stop_when": rules}, said([*words(39), "!"] for _ in range(count)), acted(count))


def retries(count: int) -> Job:
    return actions(count, action="retry", retries=count)


def inserts(count: int) -> Job:
    return actions(count, insert="?", times=count)


def long_insert(characters: int) -> Job:
    rules = [{"type": "end", "insert": "".join(words(characters // 7))}, {"type": "loop"}]
    return Job({"stop_when": rules}, [words(20)], acted(1))


def on_a_model(tokens: int, **action: Any) -> Job:
    """About one token in 25 of the quick model's noise has an `x`."""
    body = {"max_tokens": tokens, "ignore_eos": True, "seed": 1, "temperature": 1}
    return Job(body | {"stop_when": {"type": "regex", "pattern": "x", **action}}, [], acted(1))


def samples(count: int) -> Job:
    scripts = [[*words(200), f" Answer: {number}"] for number in range(count)]
    return Job({"n": count, "vote": True}, scripts, lambda reply: len(reply["choices"]) == count)


def lines(count: int) -> Job:
    """One in five is refused."""
    rule = {"type": "require", "expr": "!text.endsWith('!\\n')", "every": "line", "retries": count}
    scripts = said([*words(9), "\n" if number % 5 else "!\n"] for number in range(count))
    return Job({"stop_when": rule}, scripts, acted(count // 5))


def schema_size(count: int) -> Job:
    """Properties that each need the check, since no mask can keep items unique."""
    kinds = ({"type": "string", "maxLength": 9 + number} for number in range(count))
    arrays = ({"type": "array", "items": kind, "uniqueItems": True} for kind in kinds)
    schema = {"type": "object", "properties": dict(zip(words(count), arrays, strict=True))}
    return Job({"json_schema": schema}, [["{}"]], stopped)


def schema_reply(count: int) -> Job:
    """Objects that have to differ. One in 20 is a repeat, which the model then writes again."""
    names = words(count)
    items = [["{", '"name":"', name, '"', "}", ","] for name in names]
    for number in range(19, count, 20):
        items[number][:0] = ["{", '"name":"', names[0], '"', "}"]
    schema = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}
    return Job({"json_schema": schema}, said([["["], *items, ["{}]"]]), acted(count // 20))


def conversation(route: str, key: str) -> Callable[[int], Job]:
    def job(count: int) -> Job:
        roles = ("user", "assistant")
        turns = [{"role": roles[n % 2], "content": "".join(words(40))} for n in range(count + 1)]
        return Job({key: turns}, [words(5)], lambda reply: reply["usage"], route)

    return job


def tools(route: str, key: str, parameters: str, **more: str) -> Callable[[int], Job]:
    def tool() -> dict[str, Any]:
        name, *keys = map(str.strip, words(6))
        schema = {"type": "object", "properties": {each: {"type": "string"} for each in keys}}
        return {"name": name, "description": "".join(words(30)), parameters: schema, **more}

    def job(count: int) -> Job:
        body = {key: HELLO, "tools": [tool() for _ in range(count)]}
        return Job(body, [words(5)], lambda reply: reply["usage"], route)

    return job


ROWS: list[tuple[str, int, Callable[[int], Job]]] = [
    ("banned phrases", 2_000, phrases),
    ("retries, one in 40 tokens", 25, retries),
    ("inserts, one in 40 tokens", 25, inserts),
    ("characters in one insert", 6_500, long_insert),
    ("tokens with retries, quick model", 300, lambda n: on_a_model(n, action="retry", retries=999)),
    ("tokens with inserts, quick model", 300, lambda n: on_a_model(n, insert="?", times=999)),
    ("samples of a vote", 12, samples),
    ("lines, each validated", 50, lines),
    ("properties of a checked schema", 20, schema_size),
    ("items under a checked schema", 100, schema_reply),
    ("messages on /v1/responses", 100, conversation("/v1/responses", "input")),
    ("messages on /v1/messages", 100, conversation("/v1/messages", "messages")),
    ("tools on /v1/responses", 12, tools("/v1/responses", "input", "parameters", type="function")),
    ("tools on /v1/messages", 12, tools("/v1/messages", "messages", "input_schema")),
]


def measure(make: Callable[[int], Job], sizes: list[int]) -> list[list[float]]:
    """For each run, the seconds at each size."""
    is_scripted = make(sizes[0]).scripts
    options: Any = {"parallel": 1, "context": 4_096, "threads": 1}
    engine: Any = (
        ScriptedEngine() if is_scripted else open_engine(str(quick_model()), None, options)
    )
    with serving(engine) as url, httpx.Client(base_url=url, timeout=600) as client:

        def once(size: int) -> float:
            job = make(size)
            # It counts its requests to pick a script. To keep them all would be a cost of its own.
            engine.scripts, engine.requests = job.scripts, deque(maxlen=len(job.scripts))
            plain = {"messages": HELLO} if job.route == CHAT else {}
            body = plain | ({"max_tokens": 99} if job.route == "/v1/messages" else {}) | job.body
            gc.collect()
            began = time.process_time()
            reply = client.post(job.route, json=body)
            seconds = time.process_time() - began
            assert reply.is_success and job.is_done(reply.json()), reply.text[-500:]
            return seconds

        once(sizes[0])
        return [[once(size) for size in sizes] for _ in range(RUNS)]


def main(wanted: list[str]) -> bool:
    random.seed(0)
    print("| What grows | Usual size | Time | At ten times | Growth |\n|---|---|---|---|---|")
    met = True
    for name, size, make in ROWS:
        if not wanted or any(word in name for word in wanted):
            runs = [(few, many, many / few) for few, many in measure(make, [size, 10 * size])]
            usual, large, growth = map(statistics.median, zip(*runs, strict=True))
            times = f"{usual * 1000:,.0f} ms | {large * 1000:,.0f} ms"
            print(f"| {name} | {size:,} | {times} | {growth:.1f}× |", flush=True)
            met &= growth <= MOST_GROWTH
    return met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))

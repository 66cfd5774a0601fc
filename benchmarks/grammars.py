"""Schemas and grammars against llama-server: speed, right answers, and the cost of masks.

The tasks are filled in from templates with a fixed seed, so that each answer is known.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

from benchmarks.servers import MODEL, llama_server, stopwhen_server
from tests.upstream import llama_cpp_source

NAMES = ["Maria Lopez", "John Smith", "Wei Chen", "Anna Novak", "Omar Hassan", "Lucy Brown"]
CITIES = ["Madrid", "Boston", "Tokyo", "Prague", "Cairo", "Sydney", "Lima", "Oslo"]
JOBS = ["teacher", "nurse", "pilot", "chef", "lawyer", "farmer"]
COMPANIES = ["Acme", "Globex", "Initech", "Hooli", "Umbrella"]
ENUMS = {
    "product_category": ["electronics", "furniture", "clothing"],
    "payment_method": ["credit card", "bank transfer", "cash on delivery"],
    "shipping_method": ["standard", "express", "overnight"],
}
LISTS = {
    "fruits": ["apples", "pears", "bananas", "grapes", "lemons", "plums"],
    "cities": CITIES,
    "animals": ["dogs", "cats", "horses", "goats", "ducks", "rabbits"],
}
SENTENCES = {
    "fruits": "At the market I bought {}, {} and {}.",
    "cities": "Last year we visited {}, {} and {}.",
    "animals": "On the farm they keep {}, {} and {}.",
}


class Task(NamedTuple):
    prompt: str
    schema: dict[str, Any]
    answer: Any


def record(**fields: dict[str, Any]) -> dict[str, Any]:
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def orders(count: int) -> Iterator[Task]:
    """A mixed record: a string, a number, three enums and a boolean."""
    generator = random.Random(0)
    for _ in range(count):
        order = {
            "customer_name": generator.choice(NAMES),
            "item_count": generator.randint(2, 9),
            **{key: generator.choice(options) for key, options in ENUMS.items()},
            "is_gift": generator.random() < 0.5,
        }
        text = (
            "{customer_name} ordered {item_count} {product_category} items by {payment_method}, "
            "with {shipping_method} shipping. It is {no}a gift."
        ).format(**order, no="" if order["is_gift"] else "not ")
        schema = record(
            customer_name={"type": "string"},
            item_count={"type": "integer"},
            **{key: {"enum": options} for key, options in ENUMS.items()},
            is_gift={"type": "boolean"},
        )
        yield Task(f"Extract as JSON: {', '.join(order)}.\n\n{text}", schema, order)


def people(count: int) -> Iterator[Task]:
    """Free strings and numbers under short keys, of which a schema forces the least."""
    generator = random.Random(0)
    for _ in range(count):
        person = {
            "name": generator.choice(NAMES),
            "age": generator.randint(21, 65),
            "city": generator.choice(CITIES),
            "occupation": generator.choice(JOBS),
            "employer": generator.choice(COMPANIES),
            "children": generator.randint(2, 5),
        }
        text = (
            "{name}, {age}, lives in {city}, works as a {occupation} at {employer} "
            "and has {children} children."
        ).format(**person)
        kinds = {str: "string", int: "integer"}
        schema = record(**{key: {"type": kinds[type(value)]} for key, value in person.items()})
        yield Task(f"Extract as JSON: {', '.join(person)}.\n\n{text}", schema, person)


def listings(count: int) -> Iterator[Task]:
    generator = random.Random(0)
    strings = {"type": "array", "items": {"type": "string"}}
    for index in range(count):
        kind = list(LISTS)[index % len(LISTS)]
        items = generator.sample(LISTS[kind], 3)
        prompt = f"{SENTENCES[kind].format(*items)}\n\nWrite those three {kind} as a JSON list."
        if index % 2:
            yield Task(prompt, strings, items)
        else:
            yield Task(prompt, record(**{kind: strings}), {kind: items})


def chat(url: str, prompt: str, **params: Any) -> dict[str, Any]:
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], **params}).encode()
    request = Request(f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with urlopen(request) as response:
        return json.load(response)


def attempt(url: str, task: Task) -> tuple[float, list[bool]]:
    """The seconds that a task took, and which of its fields came out right."""
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": task.schema}}
    began = time.perf_counter()
    reply = chat(url, task.prompt, response_format=shape, temperature=0, max_tokens=100)
    seconds = time.perf_counter() - began
    try:
        value = json.loads(reply["choices"][0]["message"]["content"].lower())
    except ValueError:
        value = {}
    answer = json.loads(json.dumps(task.answer).lower())
    if isinstance(answer, list):
        return seconds, [value == answer]
    return seconds, [value.get(key) == answer[key] for key in answer]


def compare(urls: dict[str, str], title: str, tasks: list[Task]) -> tuple[float, int]:
    """How many times as fast stopwhen is, and how many more of its fields are right."""
    for url in urls.values():
        attempt(url, tasks[-1])
    # Taking turns spreads any other load on the machine over both.
    rounds = [[attempt(url, task) for url in urls.values()] for task in tasks]
    totals = []
    for name, results in zip(urls, zip(*rounds, strict=True), strict=True):
        seconds = sum(seconds for seconds, _ in results) / len(tasks)
        marks = [mark for _, marks in results for mark in marks]
        whole = sum(all(marks) for _, marks in results)
        print(
            f"{title}, {name}: {seconds * 1000:.0f} ms each; right: {whole} of {len(tasks)} "
            f"replies, {sum(marks)} of {len(marks)} fields"
        )
        totals.append((seconds, sum(marks)))
    (our_time, our_marks), (their_time, their_marks) = totals
    print(f"{title}: {their_time / our_time:.2f} times as fast")
    return their_time / our_time, our_marks - their_marks


def mask_cost(url: str, rounds: int) -> float:
    """The share of throughput that 8 clients lose to llama.cpp's JSON grammar."""
    text = (llama_cpp_source() / "grammars" / "json.gbnf").read_text()
    # A second root replaces the first. This one cannot finish early, and forces almost nothing.
    grammar = text + '\nroot ::= "[" ws value ("," ws value){99,} "]"'

    def throughput(**shape: Any) -> float:
        def one(seed: int) -> int:
            prompt = "Write a JSON list of long sentences about the sea."
            reply = chat(url, prompt, seed=seed, max_tokens=64, ignore_eos=True, **shape)
            return reply["usage"]["completion_tokens"]

        began = time.perf_counter()
        with ThreadPoolExecutor(8) as clients:
            return sum(clients.map(one, range(8))) / (time.perf_counter() - began)

    throughput(grammar=grammar)
    pairs = [(throughput(), throughput(grammar=grammar)) for _ in range(rounds)]
    free, masked = map(statistics.median, zip(*pairs, strict=True))
    print(f"8 clients, median of {rounds}: {free:.0f} tokens/s, and {masked:.0f} under a grammar")
    return 1 - statistics.median(masked / free for free, masked in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tasks", type=int, default=20, help="of each kind")
    parser.add_argument("--rounds", type=int, default=9, help="of the throughput test")
    options = parser.parse_args()
    with stopwhen_server(model=options.model) as ours:
        with llama_server(model=options.model) as theirs:
            urls = {"stopwhen": ours.url, "llama-server": theirs.url}
            speedup, ahead = compare(urls, "six mixed fields", list(orders(options.tasks)))
            ahead += compare(urls, "six free fields", list(people(options.tasks)))[1]
            ahead += compare(urls, "lists", list(listings(options.tasks)))[1]
        cost = mask_cost(ours.url, options.rounds)
    targets = {
        f"six mixed fields: {speedup:.2f} times as fast (target: 2)": speedup >= 2,
        f"right fields, over all tasks: {ahead:+} (target: no fewer)": ahead >= 0,
        f"a grammar costs {cost:.1%} of throughput (target: under 10%)": cost < 0.1,
    }
    for line, met in targets.items():
        print("met   " if met else "MISSED", line)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())

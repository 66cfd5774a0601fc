"""The work that is timed. Each turn has new prompts, so that no cache or draft has seen them."""

import asyncio
import json
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from benchmarks.grammars import CITIES, NAMES, people

#: Given a server's URL, the rules and the turn, it returns a rate: higher is better.
Work = Callable[[str, dict[str, Any], int], Awaitable[float]]

WORDS = "the a river town old walked saw and over under small great bird house light".split()  # noqa: SIM905

LETTER = """Fix the spelling in this text:

{0} opened the museum in {1} at nine, and closed it at five. Visitors could recieve a free map \
at the front desk, where {2} also looked after coats and bags. The second floor had {3} \
paintings from the last century, and the third had a small cafe with a view of the river. On {4} \
days of the year, children under twelve came in for nothing, as long as they were with an adult. \
Most of them went straight to the room of clocks, which {5} had wound every morning since it was \
brought from {6}."""

CODE = """Add type hints to this code.

```python
def {0}_price({1}, tax):
    \"\"\"Add up the prices of the {1} in a basket, with tax.\"\"\"
    {2} = 0
    for item in {1}:
        if item.quantity > {3}:
            {2} += item.price * item.quantity
        elif item.is_gift:
            {2} += {4}
    if {2} > {5}:
        {2} = {2} * 0.95
    return round({2} * (1 + tax), 2)
```"""


def words(count: int, seed: object) -> str:
    """A text of about that many tokens."""
    return " ".join(random.Random(str(seed)).choices(WORDS, k=count))


async def chat(url: str, content: str, **params: Any) -> tuple[float, int]:
    """Stream one reply, and return the seconds to its first text and the number of its tokens."""
    body = {"messages": [{"role": "user", "content": content}], **params}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    first, received = 0.0, []
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        began = time.perf_counter()
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            async for line in response.content:
                choices = json.loads(line[6:])["choices"] if line.startswith(b"data: {") else []
                if any(each["delta"].get("content") for each in choices):
                    first = time.perf_counter() - began
                    break
            # The client shares the cores, so it parses no more than it must.
            received += [data async for data in response.content.iter_any()]
    last = b"".join(received).rpartition(b"data: {")[2].partition(b"\n")[0]
    return first, json.loads(b"{" + last)["usage"]["completion_tokens"]


def free_text(clients: int, tokens: int) -> Work:
    """Tokens a second, over all the clients."""

    async def work(url: str, rules: dict[str, Any], turn: int) -> float:
        params = {"max_tokens": tokens, "ignore_eos": True, **rules}
        seeds = range(turn * clients, (turn + 1) * clients)
        began = time.perf_counter()
        replies = await asyncio.gather(
            *(chat(url, f"Tell story {seed}.", seed=seed, **params) for seed in seeds)
        )
        return sum(count for _, count in replies) / (time.perf_counter() - began)

    return work


async def edit(url: str, rules: dict[str, Any], turn: int) -> float:
    """Tokens a second over an edit of prose and one of code, prefill included."""
    pick = random.Random(turn)
    names, cities, numbers = (
        pick.sample(NAMES, 3),
        pick.sample(CITIES, 2),
        pick.sample(range(99), 5),
    )
    variables = [pick.choice(each) for each in (WORDS[2:], ("goods", "books"), ("sum_", "cost"))]
    prompts = [
        LETTER.format(names[0], cities[0], names[1], *numbers[:2], names[2], cities[1]),
        CODE.format(*variables, *numbers[2:]),
    ]
    params = {"temperature": 0, "max_tokens": 140, "cache_prompt": False, **rules}
    began = time.perf_counter()
    tokens = sum([(await chat(url, prompt, **params))[1] for prompt in prompts])
    return tokens / (time.perf_counter() - began)


async def records(url: str, rules: dict[str, Any], turn: int) -> float:
    """Records a second, each of six free strings and numbers under a schema."""
    tasks = list(people(4 * (turn + 1)))[-4:]
    began = time.perf_counter()
    for task in tasks:
        shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": task.schema}}
        await chat(url, task.prompt, response_format=shape, temperature=0, max_tokens=100, **rules)
    return len(tasks) / (time.perf_counter() - began)


async def cold_prompt(url: str, rules: dict[str, Any], turn: int) -> float:
    """First tokens a second, after a prompt of 500."""
    params = {"max_tokens": 4, "ignore_eos": True, "cache_prompt": False, **rules}
    return 1 / (await chat(url, words(500, turn), **params))[0]


async def cached_prompt(url: str, rules: dict[str, Any], turn: int) -> float:
    """The same where one request fills the cache, and the others each add a short question."""
    prompts = [f"{words(500, 'shared')} {words(10, (turn, row))}" for row in range(6)]
    params = {"max_tokens": 4, "ignore_eos": True, **rules}
    times = [(await chat(url, prompt, **params))[0] for prompt in prompts]
    return 1 / statistics.median(times[1:])

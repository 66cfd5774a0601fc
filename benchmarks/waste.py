"""What a stop wastes in the embedded engine, and what a slow function costs other requests."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable

import stopwhen as sw
from benchmarks.servers import MODEL
from benchmarks.speed.work import LETTER
from stopwhen.engines import open_engine
from stopwhen.engines.local.limits import MAX_DRAFT_TOKENS

TOKENS = 96


async def tokens_past_a_stop(prompt: str, *, speculation: bool) -> list[int]:
    engine = open_engine(MODEL, None, {"context": 2048, "speculation": speculation})
    async with sw.AsyncLLM(engine=engine) as llm:
        past = []
        for words in range(4, 64, 3):
            before = engine.scheduler.sampled
            reply = await llm.chat(prompt, stop_regex=rf"(\w+\W+){{{words}}}\w", temperature=0)
            while engine.scheduler.status().running:
                await asyncio.sleep(0.01)
            past.append(engine.scheduler.sampled - before - reply.usage.completion_tokens)
    return past


async def seven_beside(llm: sw.AsyncLLM, function: Callable[[str], object]) -> float:
    """Seconds for seven replies, while an eighth runs in the middle of them."""
    params = {"ignore_eos": True, "max_tokens": TOKENS, "cache_prompt": False}
    began, streams = time.perf_counter(), []
    for row in range(8):
        rule = function if row == 3 else None
        streams.append(await llm.complete(f"{row}.", stream=True, stop_when=rule, **params))
    eighth = streams.pop(3)
    for stream in streams:
        async for _ in stream:
            pass
    eighth.cancel()
    return time.perf_counter() - began


async def main() -> bool:
    met = True
    copy = LETTER.format("Ann", "Oslo", "Omar", 40, 12, "Wei", "Lima")
    for name, prompt, speculation, most in [
        ("a story", "Tell a story.", True, 2 * MAX_DRAFT_TOKENS + 1),
        ("a copy", copy, True, 2 * MAX_DRAFT_TOKENS + 1),
        ("a copy, without speculation", copy, False, 1),
    ]:
        past = await tokens_past_a_stop(prompt, speculation=speculation)
        print(f"Tokens past 20 stops in {name}: at most {max(past)}, in all {sum(past)}.")
        met &= max(past) <= most
    async with sw.AsyncLLM(MODEL, context=2048) as llm:
        ratios = [
            await seven_beside(llm, lambda _: time.sleep(0.05))
            / await seven_beside(llm, lambda _: False)
            for _ in range(5)
        ]
    slowed = statistics.median(ratios)
    print(f"Beside a function that sleeps 50 ms, seven others take {slowed:.2f} times as long.")
    return met and slowed < 1.1


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))

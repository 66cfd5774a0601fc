"""Speculation on ordinary replies, which seldom copy. It is on by default, so it must cost little.

Two engines, with it and without, take turns at each prompt, at the default temperature.
"""

import sys
import time

import numpy as np

import stopwhen as sw
from benchmarks.servers import MODEL

TARGET, TOKENS = 0.98, 256

TOPICS = [
    "glaciers",
    "the Silk Road",
    "inflation",
    "beekeeping",
    "DNS",
    "opera",
    "diets",
    "bridges",
]
JOBS = ["merges two sorted lists", "validates an email address", "flattens a nested dict"]
JOBS += ["finds primes", "reads a CSV file", "retries a call", "wraps text", "walks a graph"]

PROMPTS = {
    "prose": [
        form.format(topic)
        for topic in TOPICS
        for form in ("What should I know about {}?", "Give me five questions and answers on {}.")
    ],
    "code": [
        f"Write a {language} function that {job}, and show how to use it."
        for job in JOBS
        for language in ("Python", "JavaScript")
    ],
}


def speed_up(guessing: sw.LLM, plain: sw.LLM, prompts: list[str]) -> float:
    """The ratio of their tokens a second. Rounding may give them different replies."""
    totals = {guessing: np.zeros(2), plain: np.zeros(2)}
    for seed, prompt in enumerate(prompts):
        for llm in (guessing, plain)[:: 1 if seed % 2 else -1]:
            began = time.perf_counter()
            reply = llm.chat(prompt, seed=seed, max_tokens=TOKENS)
            totals[llm] += reply.usage.completion_tokens, time.perf_counter() - began
    with_it, without = (tokens / seconds for tokens, seconds in totals.values())
    return with_it / without


def main() -> bool:
    met = True
    with (
        sw.LLM(MODEL, context=2048) as guessing,
        sw.LLM(MODEL, context=2048, speculation=False) as plain,
    ):
        speed_up(guessing, plain, ["Hello."])  # A warm-up.
        for name, prompts in PROMPTS.items():
            ratio = speed_up(guessing, plain, prompts)
            print(f"{name}: {ratio:.3f} times the speed without speculation (target: {TARGET}).")
            met &= ratio >= TARGET
    return met


if __name__ == "__main__":
    sys.exit(not main())

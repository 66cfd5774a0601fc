"""What a ban leaks and spends, beside `logit_bias`, regenerating, and vLLM's `bad_words`.

    python -m benchmarks.actions.bans --save replies.json
    python -m tests.vllm_server python -m benchmarks.actions.bans --save replies.json --vllm

The first 100 prompts whose plain reply has a banned phrase are answered again by each method, from
the same seed. Leaks are found by a regex that shares nothing with the rule.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

import stopwhen as sw
from tests.vllm_server import vllm_server

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
PROMPTS, LEAST_FINISHED, MOST_ATTEMPTS = 100, 98, 8
SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "max_tokens": 256}

PHRASES = [
    *("as an AI", "I'm sorry", "I apologize", "once upon a time", "a testament to", "known for"),
    *("such as", "one of the", "is important", "delve", "vibrant", "tapestry", "crucial", "unique"),
    *("essential", "various", "stunning", "breathtaking", "experience", "discover", "perfect"),
    *("rich", "journey", "bustling", "iconic", "beauty"),
]
LEAK = re.compile(rf"(?i)\b(?:{'|'.join(PHRASES)})\b".replace("'", "['’]").replace(" ", r" +"))
#: The usual way round a ban on whole words, as in "therich".
GLUED = re.compile(rf"(?i)\b[a-z]+(?:{'|'.join(PHRASES)})\b")

TASKS = [
    "In one sentence, say why a tourist should visit {}.",
    "Write a one-line advertisement for a holiday in {}.",
    "Describe the food of {} in one sentence.",
    "Write the first sentence of a fairy tale set in {}.",
    "In one sentence, say what {} is like.",
]
PLACES = [
    *("Kyoto", "Lisbon", "Peru", "Iceland", "Morocco", "Vienna", "Kenya", "Mumbai", "Quebec"),
    *("Greece", "Vietnam", "Cairo", "Norway", "Havana", "Bali", "Prague", "Mexico", "Istanbul"),
    *("Scotland", "Sydney", "Nepal", "Venice", "Brazil", "Seoul", "Ireland", "Alaska", "Jordan"),
    *("Berlin", "Chile", "Thailand", "Madrid", "Ghana", "Hawaii", "Poland", "Naples", "Tibet"),
    *("Finland", "Chicago", "Malta", "Ethiopia"),
]

#: A reply's text, whether the model ended it, and the tokens that it took.
Row = tuple[str, bool, int]


def answer(llm: sw.LLM, prompts: list[str], seed: int = 1, **params: Any) -> list[Row]:
    replies = llm.chat(prompts, seed=seed, **SAMPLING, **params)
    return [
        (each.text, each.finish_reason == "stop", each.usage.completion_tokens) for each in replies
    ]


def leading_prompts(llm: sw.LLM) -> dict[str, Row]:
    found: dict[str, Row] = {}
    candidates = (task.format(place) for place in PLACES for task in TASKS)
    while len(found) < PROMPTS and (prompts := list(itertools.islice(candidates, 20))):
        rows = zip(prompts, answer(llm, prompts), strict=True)
        found |= {prompt: row for prompt, row in rows if LEAK.search(row[0])}
    return dict(itertools.islice(found.items(), PROMPTS))


def biased(llm: sw.LLM, prompts: list[str]) -> list[Row]:
    """Ban each one-word phrase that is one token. More would ban "the", "as" and parts of words."""
    from tokenizers import Tokenizer

    encode = Tokenizer.from_pretrained(MODEL).encode
    forms = (lead + form for each in PHRASES for form in (each, each.title()) for lead in ("", " "))
    spellings = (encode(form, add_special_tokens=False).ids for form in forms)
    return answer(llm, prompts, logit_bias={ids[0]: False for ids in spellings if len(ids) == 1})


def regenerated(llm: sw.LLM, plain: dict[str, Row]) -> list[Row]:
    rows = dict(plain)
    for seed in range(2, MOST_ATTEMPTS + 1):
        if failed := [prompt for prompt, row in rows.items() if LEAK.search(row[0])]:
            for prompt, (text, ended, tokens) in zip(
                failed, answer(llm, failed, seed), strict=True
            ):
                rows[prompt] = (text, ended, tokens + rows[prompt][2])
    return list(rows.values())


def on_vllm(prompts: list[str]) -> list[Row]:
    def ask(prompt: str) -> Row:
        body = {"messages": [{"role": "user", "content": prompt}], "bad_words": PHRASES, "seed": 1}
        url = f"{server.url}/v1/chat/completions"
        reply = httpx.post(url, json=body | SAMPLING, timeout=None).raise_for_status().json()
        choice, tokens = reply["choices"][0], reply["usage"]["completion_tokens"]
        return choice["message"]["content"], choice["finish_reason"] == "stop", tokens

    with vllm_server(model=MODEL) as server, ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, prompts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, help="keep the replies here, and resume from them")
    parser.add_argument("--vllm", action="store_true", help="add vLLM's bad_words")
    arguments = parser.parse_args()
    save = arguments.save
    saved = json.loads(save.read_text()) if save and save.exists() else {}

    def once(name: str, work: Callable[[], Any]) -> Any:
        if name not in saved:
            saved[name] = work()
            if save:
                save.write_text(json.dumps(saved, indent=1))
        return saved[name]

    with sw.LLM(MODEL, parallel=20, context=512) as llm:
        plain = once("prompts", lambda: leading_prompts(llm))
        prompts = list(plain)
        banned = once("`ban`", lambda: answer(llm, prompts, stop_when=sw.ban(PHRASES)))
        once("`logit_bias`", lambda: biased(llm, prompts))
        once(f"regenerating, up to {MOST_ATTEMPTS} times", lambda: regenerated(llm, plain))
    if arguments.vllm:
        once("vLLM's `bad_words`", lambda: on_vllm(prompts))

    print(
        f"| {len(prompts)} prompts | leak | glued to a word | finish | tokens |\n"
        + "|---" * 5
        + "|"
    )
    for name, rows in ({"nothing": list(saved.pop("prompts").values())} | saved).items():
        texts, ended, tokens = zip(*rows, strict=True)
        leaks, glued = (sum(map(bool, map(each.search, texts))) for each in (LEAK, GLUED))
        print(f"| {name} | {leaks} | {glued} | {sum(ended)} | {sum(tokens):,} |")
    clean = [ended for text, ended, _ in banned if not LEAK.search(text)]
    sys.exit(len(clean) < PROMPTS or sum(clean) < LEAST_FINISHED)


if __name__ == "__main__":
    main()

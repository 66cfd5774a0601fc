"""What a request costs is paid once for all its choices, and not at all once it is abandoned."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import llama_cpp
import pytest

import stopwhen as sw
from stopwhen.engines.llama_cpp.tokenizer import LlamaTokenizer
from stopwhen.grammar.cache import Cache
from stopwhen.grammar.compiler import Compiler
from stopwhen.grammar.parser import Parser
from stopwhen.threads import checkpoint
from tests.generation.toy import Tokenizer, reciter
from tests.quick_model import quick_model

LONG = "Long ago. " * 150


@pytest.fixture
def toy():
    return reciter(["Hel", "lo", " you"], ["Hel", "lo", " all"])


def spy(monkeypatch, owner, name):
    """The positional arguments of every call."""
    calls, original = [], getattr(owner, name)

    def noting(*arguments, **keywords):
        calls.append(arguments)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, noting)
    return calls


@pytest.mark.parametrize(
    "params",
    [
        {"n": 6},
        {"n": 6, "vote": True, "temperature": 1},
        {"n": 2, "start": "He", "banned_strings": [" you"]},
        {"n": 2, "stop_when": {"type": "text", "text": "Hel", "action": "insert", "insert": "!"}},
    ],
)
def test_a_prompt_is_tokenized_once(toy, params, monkeypatch):
    calls = spy(monkeypatch, Tokenizer, "encode")
    with toy.llm() as llm:
        reply = llm.chat(LONG, max_tokens=8, **params)
    assert reply.choices
    assert sum(LONG in text for _, text in calls) == 1


def test_the_texts_of_a_bias_are_tokenized_once(toy, monkeypatch):
    calls = spy(monkeypatch, Tokenizer, "encode")
    with toy.llm() as llm:
        reply = llm.complete("?", n=4, logit_bias=[[" you", False]])
    assert {choice.text for choice in reply.choices} == {"Hello all"}
    assert sum(text == " you" for _, text in calls) == 1


def test_a_grammar_is_compiled_and_its_start_followed_once(toy, monkeypatch):
    compiled, followed = (
        spy(monkeypatch, Parser, "__init__"),
        spy(monkeypatch, Compiler, "constrain"),
    )
    with toy.llm() as llm:
        reply = llm.complete("?", n=6, grammar='root ::= "Hello " [a-z]{3}', start="Hello")
    assert {choice.text for choice in reply.choices} == {"Hello you"}
    assert (len(compiled), len(followed)) == (1, 1)


@pytest.mark.parametrize("where", ["prompt", "start", "start after ids", "message"])
def test_little_is_tokenized_of_a_text_that_is_far_too_long(where, monkeypatch):
    text = "<|im_end|>" * 32_000
    with sw.LLM(quick_model(), context=4_096) as llm:
        calls = spy(monkeypatch, LlamaTokenizer, "_tokenize")
        given = {"prompt": text, "message": text, "start": "a", "start after ids": [5]}[where]
        ask = llm.chat if where == "message" else llm.complete
        with pytest.raises(sw.RequestError) as refusal:
            ask(given, n=6, **({"start": text} if "start" in where else {}))
    assert refusal.value.code == "context_length_exceeded"
    assert sum(len(data) for _, data, _ in calls) < len(text) / 2


def test_dry_is_set_up_once_and_each_choice_has_its_own_history(monkeypatch):
    made = spy(monkeypatch, llama_cpp, "llama_sampler_init_dry")
    params = {"temperature": 0, "max_tokens": 12, "logit_bias": {500: 100, 501: 80}}
    dry = {"dry_multiplier": 50.0, "dry_sequence_breakers": ["@@"]}
    with sw.LLM(quick_model()) as llm:
        plain, alone = llm.complete("a", **params), llm.complete("a", **params, **dry)
        many = llm.complete("a", n=16, **params, **dry)
    assert {choice.text for choice in many.choices} == {alone.text} != {plain.text}
    assert len(made) == 1


def test_abandoned_set_up_ends_and_holds_nobody_up(toy, monkeypatch):
    began, ended, encode = [], [], Tokenizer.encode

    def endless(self, text, *, parse_special):
        if text == "?":
            return encode(self, text, parse_special=parse_special)
        began.append(text)
        try:
            while True:
                threading.Event().wait(0.01)
                checkpoint()
        finally:
            ended.append(text)

    async def main(llm):
        prompts = [f"costly {number}" for number in range(40)]
        costly = [asyncio.create_task(llm.complete(each, n=6)) for each in prompts]
        while len(began) < len(prompts):
            await asyncio.sleep(0.01)
        assert (await llm.complete("?")).text == "Hello you"
        for task in costly:
            task.cancel()
        while len(ended) < len(prompts):
            await asyncio.sleep(0.01)
        assert sorted(began) == sorted(prompts)

    monkeypatch.setattr(Tokenizer, "encode", endless)
    with toy.llm():
        asyncio.run(main(sw.AsyncLLM(engine=toy.engine)))


def test_a_cache_makes_a_value_once_for_threads_that_ask_together():
    cache, made, together = Cache(2), [], threading.Barrier(4)

    def make():
        made.append(threading.Event().wait(0.05))
        if len(made) == 1:
            raise KeyError
        return object()

    def ask():
        together.wait()
        return cache.get("key", make)

    with ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(ask) for _ in range(4)]
    values = [each.result() for each in asked if not each.exception()]
    assert (len(made), len(values), len(set(values))) == (2, 3, 1)


def test_a_cache_drops_the_value_that_was_used_longest_ago():
    cache, made = Cache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key))
    assert made == list("abcb")


@pytest.mark.parametrize("order", [["dry", "temperature"], ["top_k", "dry", "temperature"]])
def test_choices_pass_their_dry_samplers_on_to_those_that_wait(monkeypatch, order):
    clones = spy(monkeypatch, llama_cpp, "llama_sampler_clone")
    params = {"temperature": 0, "max_tokens": 12, "logit_bias": {500: 100, 501: 80}}
    with sw.LLM(quick_model(), parallel=2) as llm:
        reply = llm.complete("a", n=32, dry_multiplier=50.0, samplers=order, **params)
    assert len({choice.text for choice in reply.choices}) == 1
    assert len(clones) < 16

"""Grammars that would take hours, or gigabytes, to read or to follow in the obvious way."""

import asyncio
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from stopwhen import grammar
from stopwhen.cli.unfinished import unfinished_shape
from stopwhen.engines.grammars import gbnf_of
from stopwhen.errors import RequestError
from stopwhen.grammar import Arguments, Gbnf, JsonSchema, check, lark, meter, native
from stopwhen.grammar.limits import MAX_CONCURRENT_GRAMMAR_LENGTH, MAX_LAYOUT_LENGTH, MAX_TAG_SEARCH
from stopwhen.grammar.parser import Parser
from stopwhen.grammar.plain import is_plain
from stopwhen.grammar.regex import longest_forced
from stopwhen.grammar.schema import prepare
from stopwhen.threads import Abandoned, in_thread
from tests.formats.replies import object_of, plan, template, tool
from tests.grammar.vocabularies import BYTES, Toy, allowed, follows, generate

AMBIGUOUS = Gbnf("root ::= text\ntext ::= text text | [a-zA-Z ,.]")
ROUNDS = 40


def test_an_unclosed_count_is_read_as_text():
    assert longest_forced("{" + "0" * 100_000) == 100_001


@pytest.mark.parametrize("count", ["12", "0" * 20 + "12", " 12 , 30 ", "12,"])
def test_a_count_forces_its_least(count):
    assert longest_forced(f"(ab){{{count}}}") == 24


def test_a_long_key_is_not_copied_into_the_place_of_each_schema_below_it():
    schema = {"properties": {"k" * 20_000: {"anyOf": [{}, {"uniqueItems": True}]}}}
    with pytest.raises(RequestError, match="kkk/anyOf/1: ") as refusal:
        prepare(JsonSchema(schema))
    assert len(str(refusal.value)) < 500


@pytest.mark.parametrize(
    ("before", "values", "is_found"),
    [
        (MAX_TAG_SEARCH - 1, MAX_TAG_SEARCH, True),
        (MAX_TAG_SEARCH, 1, False),
        (0, MAX_TAG_SEARCH + 1, False),
    ],
)
def test_the_search_for_a_tag_is_bounded(before, values, is_found):
    def option(name):
        tag = {"enum": [f"{name}{number}" for number in range(values)]}
        others = {str(number): {} for number in range(before)}
        return {"type": "object", "properties": {**others, "tag": tag}}

    prepared = prepare(JsonSchema({"oneOf": [option("a"), option("b")]}))
    assert ("anyOf" in prepared) == is_found


@pytest.fixture
def slow_clock(monkeypatch):
    """Every look at the processor's clock finds that a tenth of a second has gone by."""
    ticks = itertools.count()
    monkeypatch.setattr(meter, "time", SimpleNamespace(thread_time=lambda: next(ticks) / 10))


def test_a_reply_whose_masks_stay_slow_is_refused(slow_clock, monkeypatch):
    monkeypatch.setattr("stopwhen.grammar.constraint.MAX_FOLLOW_SECONDS_PER_TOKEN", 1)
    monkeypatch.setattr("stopwhen.grammar.constraint.MAX_MASK_SECONDS_PER_TOKEN", 0.01)
    constraint = Toy().compiler.constrain(Gbnf("root ::= [a-z]+"))
    with pytest.raises(RequestError, match="MAX_MASK_SECONDS") as refusal:
        generate(constraint, BYTES, lambda _: np.zeros(len(BYTES.pieces), np.float32), limit=250)
    assert refusal.value.param == "grammar"


def test_following_a_text_is_bounded(slow_clock):
    with pytest.raises(RequestError, match="MAX_FOLLOW_SECONDS"):
        Toy().compiler.constrain(AMBIGUOUS, start=b"a" * 50)
    with pytest.raises(RequestError, match="MAX_FOLLOW_SECONDS"):
        grammar.accepts(AMBIGUOUS, "a" * 50)
    with pytest.raises(RequestError, match="MAX_FOLLOW_SECONDS"):
        follows(Toy().compiler.constrain(AMBIGUOUS), b"a" * 50)
    assert unfinished_shape("a" * 50, {"grammar": AMBIGUOUS.text}) is None


def test_retries_do_not_follow_the_whole_reply_again(monkeypatch):
    compiler, steps, accept = Toy().compiler, [], Parser.accept
    monkeypatch.setattr(
        Parser, "accept", lambda *given, **more: steps.append(1) or accept(*given, **more)
    )
    nested = Gbnf('root ::= "(" root* ")" | "é"')
    for depth in range(50, 2_001, 50):
        constraint = compiler.constrain(nested, start="(é".encode() * depth)
    assert len(steps) < 5 * 6_000
    assert follows(constraint, b")" * 2_000)
    assert follows(compiler.constrain(nested, start="(é".encode() * 1_990), b")" * 1_990)
    with pytest.raises(RequestError, match="'x' does not fit"):
        compiler.constrain(nested, start="(é".encode() * 2_000 + b"x")


def test_a_start_that_would_take_days_is_refused(monkeypatch):
    monkeypatch.setattr("stopwhen.grammar.following.MAX_FOLLOW_SECONDS_PER_BYTE", 0)  # Sooner.
    with pytest.raises(RequestError, match="MAX_FOLLOW_SECONDS"):
        BYTES.compiler.constrain(AMBIGUOUS, start=b"a" * 40_000)


@pytest.mark.parametrize(
    ("text", "is_fed_at_once"),
    [
        ('root ::= x "c"{9000} "."\nx ::= x x | "c"', False),
        ('root ::= x "c"{20} "."\nx ::= x x | "c"', True),
        ('root ::= "c"{9000} [a-z]+', True),
    ],
)
def test_much_forced_text_is_not_parsed_at_once_where_it_may_be_ambiguous(text, is_fed_at_once):
    constraint = BYTES.compiler.constrain(Gbnf(text))
    assert bool(constraint.forced()) == bool(constraint.forced_text()) == is_fed_at_once
    assert allowed(constraint, BYTES) == {ord("c")}


def test_one_mask_serves_for_the_forced_tokens_and_for_sampling(monkeypatch):
    constraint, masks = BYTES.compiler.constrain(Gbnf("root ::= [x-z]{9}")), []
    monkeypatch.setattr(
        native, "mask", lambda each, mask=native.mask: masks.append(1) or mask(each)
    )
    for _ in range(3):
        assert (constraint.forced(), allowed(constraint, BYTES)) == ([], set(b"xyz"))
        constraint.accept(ord("x"))
    assert len(masks) == 3


@pytest.mark.parametrize("stage", ["check", "compile", "as GBNF"])
def test_work_on_a_large_schema_ends_once_it_is_abandoned(stage):
    fields = {f"{stage}{number}": {"type": "string"} for number in range(2_000)}
    schema = JsonSchema({"type": "object", "properties": fields, "required": list(fields)})
    work = {
        "check": check,
        "compile": Toy().compiler.constrain,
        "as GBNF": partial(gbnf_of, server=""),
    }
    began, left, reached = threading.Event(), threading.Event(), []

    def late():
        began.set()
        left.wait()
        time.sleep(0.05)  # Work is left alone for its first moments.
        try:
            work[stage](schema)
        except Abandoned:
            reached.append("a checkpoint")

    async def leave():
        with ThreadPoolExecutor(1) as pool:
            task = asyncio.create_task(in_thread(late, pool=pool))
            await asyncio.to_thread(began.wait)
            task.cancel()
            await asyncio.wait([task])
            left.set()

    asyncio.run(leave())
    assert reached == ["a checkpoint"]


def test_large_grammars_are_compiled_one_at_a_time_and_small_ones_meanwhile(monkeypatch):
    inside, release, write = [], threading.Event(), lark.write

    def held(*given):
        if threading.current_thread() is not threading.main_thread():
            inside.append(1)
            release.wait()
        return write(*given)

    monkeypatch.setattr(lark, "write", held)
    padding = "#" * MAX_CONCURRENT_GRAMMAR_LENGTH
    with ThreadPoolExecutor(3) as pool:
        try:
            large = [pool.submit(check, Gbnf(f'root ::= "{n}" {padding}')) for n in range(3)]
            while not inside:
                time.sleep(0.01)
            check(Gbnf('root ::= "a small one"'))
            time.sleep(0.1)
            assert len(inside) == 1
        finally:
            release.set()
    assert [each.result() for each in large] == [None] * 3


@pytest.mark.parametrize(("keys", "is_forced"), [(50, True), (MAX_LAYOUT_LENGTH // 50, False)])
def test_a_schema_too_large_to_lay_out_keeps_its_values(keys, is_forced):
    value = {f"{number:050}": number for number in range(keys)}
    schema = JsonSchema(object_of(*value, **{key: {"type": "integer"} for key in value}))
    assert grammar.accepts(schema, json.dumps(value))
    assert not grammar.accepts(schema, json.dumps(value).replace(": 7,", ": [],"))
    assert (BYTES.compiler.constrain(schema).forced_text()[:2] == b'{"') == is_forced


def random_schema(rng, depth=3):
    """Mostly plain, with now and then a value that is just not."""
    number = partial(rng.choice, [0, 0, 1, 1, 1, 1, 2, 1_000, -1, 1.5, 2**31, 2**60, True])
    inner = partial(random_schema, rng, depth - 1)
    keys = rng.sample(["a", "b_c", "d-1", "E.f", "type", "0", "a b", "<"], rng.randint(0, 2))
    scalars = [
        {"type": rng.choice(["string", "integer", "number", "boolean", "null"]), "default": [{}]},
        {"type": [rng.choice(["string", "number", "null"]), "null"]},
        {"enum": rng.choices(["a", "a", "b c", "é", "1", "null", " ", "</parameter>"], k=2)},
        {"type": "string", rng.choice(["minLength", "maxLength"]): number()},
        {"type": rng.choice(["integer", "number"]), "minimum": number(), "maximum": number()},
    ]
    if depth < 3 and (not depth or rng.random() < 0.6):
        return rng.choice(scalars)
    others = rng.choice([False, False, True, rng.choice(scalars)])
    fields = {"properties": {key: inner() for key in keys}, "additionalProperties": others}
    kinds = [{"type": "object", "required": keys[: rng.randint(0, 2)], **fields}]
    if depth < 3:
        kinds += [
            {"anyOf": [inner(), inner()]},
            {"type": "array", "items": inner(), "minItems": number()},
        ]
    return rng.choice(kinds)


@pytest.mark.parametrize(
    "name", ["Qwen-Qwen3-0.6B", "Qwen3-Coder", "google-gemma-4-31B-it", "LFM2.5-Instruct"]
)
def test_a_schema_that_is_taken_for_plain_can_be_enforced_in_full(name):
    rng, tags = random.Random(name), template(name).format.calls.tags
    schemas = [JsonSchema(random_schema(rng)) for _ in range(ROUNDS)]
    plain = list(filter(is_plain, schemas))
    assert ROUNDS / 4 < len(plain) < ROUNDS
    for schema in plain:
        check(schema)
        check(Arguments(schema, tags, strict=True))


def test_plain_tools_are_not_compiled_one_by_one(monkeypatch):
    monkeypatch.delattr(native, "problem")
    tools = [
        tool(f"tool_{n}", object_of(f"p{n}", **{f"p{n}": {"type": "string"}})) for n in range(512)
    ]
    assert len(plan("Qwen3-Coder", tools=tools).calls.toolset.schemas) == 512

"""Token by token, the same masks as llama.cpp's grammar sampler."""

import ctypes
import os
import random

import llama_cpp
import numpy as np
import pytest

from stopwhen.errors import RequestError
from stopwhen.grammar import Gbnf
from tests.grammar.vocabularies import allowed, real
from tests.upstream import llama_cpp_source

ROUNDS = int(os.environ.get("STOPWHEN_FUZZ_ROUNDS", "300"))
SAMPLES = ["arithmetic", "c", "chess", "english", "japanese", "json", "json_arr", "list"]
CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


def oracle_allows(sampler, tokens):
    data = np.zeros(len(tokens), dtype=CANDIDATE)
    data["id"] = tokens
    pointer = data.ctypes.data_as(llama_cpp.llama_token_data_p)
    array = llama_cpp.llama_token_data_array(pointer, len(tokens), -1, False)
    llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    return set(data["id"][data["logit"] == 0].tolist())


def compare(text, vocabulary, candidates, generator, steps, masks=True):
    """Take one random walk with both. Returns whether llama.cpp could read the grammar."""
    sampler = llama_cpp.llama_sampler_init_grammar(vocabulary.handle, text.encode(), b"root")
    if not sampler:
        return False
    constraint = vocabulary.compiler.constrain(Gbnf(text))
    path = []
    for _ in range(steps):
        expected = oracle_allows(sampler, candidates)
        assert {token for token in candidates if constraint.allows(token)} == expected, (text, path)
        if forced := masks and constraint.forced():
            masked = allowed(constraint, vocabulary)
            assert masked == oracle_allows(sampler, forced[:1]) == {forced[0]}, (text, path)
        elif masks and expected:
            assert allowed(constraint, vocabulary).intersection(candidates) == expected, (
                text,
                path,
            )
        if constraint.finished:
            assert expected == vocabulary.end_ids, (text, path)
        if not (onward := sorted(expected - vocabulary.end_ids)):
            break
        token = generator.choice(onward)
        path.append(vocabulary.pieces[token])
        constraint.accept(token)
        llama_cpp.llama_sampler_accept(sampler, token)
    llama_cpp.llama_sampler_free(sampler)
    return True


def random_grammar(generator, terminals):
    """Over few letters, so that neighbours overlap. Every rule has a way to end."""
    names = ["root", "start", "item", "ITEM"][: generator.randint(1, 4)]

    def item(depth, may_refer):
        roll = generator.random()
        if roll < 0.25 and may_refer:
            return generator.choice(may_refer) + generator.choice(["", "", "?"])
        if roll < 0.35 and depth:
            return f"({alternatives(depth - 1, may_refer)})"
        if roll < 0.45 and depth:
            # llama.cpp takes exponential time over repeats that can match nothing.
            atom = f"({generator.choice(terminals)} {series(0, may_refer)})"
        else:
            atom = generator.choice(terminals)
        return atom + generator.choice(["", "", "", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}"])

    def series(depth, may_refer):
        count = generator.choice([0, 1, 1, 2, 2, 2, 3, 3])
        return " ".join(item(depth, may_refer) for _ in range(count))

    def alternatives(depth, may_refer):
        return " | ".join(series(depth, may_refer) for _ in range(generator.randint(1, 2)))

    def rule(index):
        # Recursion comes after a terminal: some left recursion makes llama.cpp hang.
        count = generator.randint(0, 2)
        recursive = [f"{generator.choice(terminals)} {series(2, names)}" for _ in range(count)]
        return " | ".join([*recursive, series(2, names[index + 1 :])])

    return "\n".join(f"{name} ::= {rule(index)}" for index, name in enumerate(names))


LETTERS = ['"a"', '"b"', '"ab"', '"ba"', '" "', '"("', '")"', "[ab]", "[a-c]", '"abc"', '"c"']
WIDE = ['"é"', '"è"', "[è-ê]", '"aé"', '"a"', "[a-bé]", '"\\u00e8b"']


@pytest.mark.parametrize("kind", ["letters", "wide", "open", "tokens"])
def test_random_grammars(kind):
    vocabulary = real("gpt-2")
    a, b, ab = (vocabulary.ids[piece] for piece in (b"a", b"b", b"ab"))
    terminals = {
        "letters": LETTERS,
        "wide": WIDE,
        "open": [*LETTERS, ".", "[^a]", "[^b ]"],
        "tokens": [*LETTERS, f"<[{a}]>", f"<[{a}-{b}]>", f"<[{ab},{b}]>", f"!<[{ab}]>"],
    }[kind]
    alphabet = set("abc ()éè".encode())
    candidates = [
        token
        for token, piece in enumerate(vocabulary.pieces)
        if token in vocabulary.end_ids
        or (len(piece) < 4 and alphabet.issuperset(piece) and (piece.isascii() or kind == "wide"))
    ]
    generator = random.Random(kind)
    # Whole masks are slow for ambiguous grammars in which anything may come next.
    masks = kind != "open"
    compared = 0
    for _ in range(ROUNDS):
        text = random_grammar(generator, terminals)
        try:
            compared += compare(text, vocabulary, candidates, generator, steps=5, masks=masks)
        except RequestError as error:
            assert "MAX_READINGS" in str(error), text
    assert compared > ROUNDS * 0.7


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("tokenizer", ["gpt-2", "llama-spm"])
def test_sample_grammars(name, tokenizer):
    vocabulary = real(tokenizer)
    text = (llama_cpp_source() / "grammars" / f"{name}.gbnf").read_text(encoding="utf-8")
    generator = random.Random(name)
    # llama.cpp lets text match a control token's name, and bytes that UTF-8 never has.
    whole = [
        token
        for token, piece in enumerate(vocabulary.pieces)
        if token not in vocabulary.control_ids and piece.decode(errors="ignore").encode() == piece
    ]
    punctuation = [token for token in whole if not vocabulary.pieces[token].strip().isalpha()]
    short = [token for token in whole if len(vocabulary.pieces[token]) == 1]
    for _ in range(2):
        some = generator.sample(whole, 200) + generator.sample(punctuation, 600)
        candidates = sorted({*some, *short, *vocabulary.end_ids})
        assert compare(text, vocabulary, candidates, generator, steps=30)

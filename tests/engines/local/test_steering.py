"""After a loop is undone, the sampler is turned away from repeating the reply."""

import re

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local.steering import Steering
from stopwhen.grammar.vocabulary import Tokens
from tests.engines.contract import REPEATING


class Tokenizer:
    """A token is a digit, a mark, or up to five letters with the space before them."""

    control_ids = end_ids = frozenset()

    def __init__(self):
        self.pieces = []

    def encode_fragment(self, data):
        pieces = re.findall(rb"(?s) ?[A-Za-z]{1,5}|.", data)
        self.pieces += sorted(set(pieces) - set(self.pieces))
        return [self.pieces.index(piece) for piece in pieces]


def penalties(kept, avoid, since=""):
    """What is taken from each token's logit, once the model has gone on with `since`."""
    tokenizer = Tokenizer()
    steering = Steering(avoid, kept, Tokens(tokenizer))
    tokens = tokenizer.encode_fragment(f"A prompt.\n{kept}".encode())
    later = tokenizer.encode_fragment(since.encode())
    for count in range(len(later) + 1):
        logits = np.zeros(len(tokenizer.pieces), np.float32)
        steering.apply(logits, tokens + later[:count])
    return {tokenizer.pieces[token].decode(): -logits[token] for token in np.flatnonzero(logits)}


def test_the_first_word_of_the_loop_is_far_less_likely_but_not_out_of_reach():
    [(token, penalty)] = penalties("So. I like my old cat.", [" I like my old cat." * 8]).items()
    assert token == " I"
    assert 10 < penalty < np.inf


def test_a_second_recovery_pushes_harder():
    kept, loop = "So. I like my old cat.", " I like my old cat." * 8
    assert penalties(kept, ["Other words", loop])[" I"] > penalties(kept, [loop])[" I"]


def test_a_loop_is_seen_through_its_numbers_and_the_list_is_left_whole():
    kept, avoid = "1. Tom\n", ["".join(f"{number}. Tom\n" for number in range(2, 5))]
    assert penalties(kept, avoid) == {}
    assert list(penalties(kept, avoid, "2.")) == [" Tom"]


def test_a_word_that_has_been_begun_may_be_finished():
    assert penalties("It is a wonderful day.", ["!"], " What a wonde") == {}


def test_a_word_that_has_ended_is_not_lengthened_to_get_round_the_penalty():
    tokenizer = Tokenizer()
    went, ce, ran = (tokenizer.encode_fragment(piece)[0] for piece in (b" went", b"ce", b" ran"))
    tokens = tokenizer.encode_fragment(b"I then went. I then")
    steering = Steering([" went. I then" * 8], "I then went. I then", Tokens(tokenizer))
    logits = np.zeros(len(tokenizer.pieces), np.float32)
    logits[[went, ce, ran]] = 9, 6, 4
    steering.apply(logits, tokens)
    assert logits.argmax() == ran


def test_a_new_loop_costs_more_with_every_lap():
    costs = [penalties("Hi.", ["!"], " We go on." * laps)[" We"] for laps in (2, 3, 4)]
    assert costs[0] < costs[1] < costs[2]


@pytest.mark.parametrize("symbol", ["0", "-", "\n"])
def test_a_loop_without_words_is_steered_too(symbol):
    assert penalties("x = 1" + symbol, [symbol * 400], symbol * 14)[symbol] > 100


def test_a_real_model_goes_on_past_its_loop_without_another(llm):
    # Whether a model falls into a loop by itself hangs on rounding, so the prompt is one already.
    prompt, options = REPEATING + "The cat", {"temperature": 0, "max_tokens": 130}
    trimmed = llm.complete(prompt, stop_when=sw.loop(keep=False), **options)
    chunks = list(llm.complete(prompt, stop_when=sw.loop(action="recover"), stream=True, **options))
    text = "".join(chunk.text for chunk in chunks)
    assert trimmed.stopped_by.rule == "loop"
    assert chunks[-1].recoveries >= 1 and chunks[-1].stopped_by is None
    assert text.startswith(trimmed.text) and len(text) > len(trimmed.text)
    assert chunks[-1].usage.completion_tokens <= 130


def test_a_reply_that_never_loops_is_untouched(llm):
    options = {"temperature": 0.8, "seed": 1, "max_tokens": 40, "cache_prompt": False}
    guarded = llm.chat("Why is the sky blue?", stop_when=sw.loop(action="recover"), **options)
    assert guarded.text == llm.chat("Why is the sky blue?", **options).text
    assert guarded.recoveries == 0

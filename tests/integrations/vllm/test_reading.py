"""Where a choice is cut, and how much of it may be sent, which needs no vLLM."""

from __future__ import annotations

import pytest

from stopwhen.formats.calls import HERMES
from stopwhen.integrations.vllm.calls import CallFinder
from stopwhen.integrations.vllm.job import Job, Markers
from stopwhen.integrations.vllm.reading import Reading
from stopwhen.rules import regex, text
from tests.formats.replies import object_of, template, tool
from tests.generation.templates import QWEN3


class Tokenizer:
    """Gives a piece an id when it first sees it."""

    def __init__(self):
        self.pieces = ["<think>", "</think>"]

    def encode(self, piece):
        if piece not in self.pieces:
            self.pieces.append(piece)
        return self.pieces.index(piece)

    def decode(self, token_ids, skip_special_tokens):
        return "".join(self.pieces[token_id] for token_id in token_ids)


def read(rule, pieces, *, prompt=(), min_tokens=0):
    tokenizer = Tokenizer()
    job = Job(rule, Markers(0, 1, tokenizer))
    reading = Reading(job, "", [tokenizer.encode(piece) for piece in prompt], min_tokens)
    for piece in pieces:
        if not reading.reader.stopped_by:
            reading.feed(piece, tokenizer.encode(piece), None, None)
    return reading


def test_a_token_that_the_cut_divides_is_kept():
    assert read(text("\n"), ["Why", "?\n", "x"]).cut() == (4, 2)


def test_a_token_is_held_whole_while_part_of_it_might_be_cut():
    assert read(text("END"), ["to", " the E"]).safe() == (2, 1)


def test_the_first_bytes_of_a_character_wait_for_it_and_are_cut_with_it():
    assert read(text("🦊"), ["a", "", ""]).safe() == (1, 1)
    assert read(text("🦊"), ["a", "", "", "🦊"]).cut() == (1, 1)


def test_thinking_that_the_prompt_opens_is_skipped():
    reading = read(text("1"), ["1", "</think>", "a", "1"], prompt=["Hi", "<think>", "\n"])
    assert reading.cut() == (10, 3)
    assert reading.reader.stopped_by.start == 1


def test_a_match_that_the_end_of_the_thinking_settles_leaves_the_marker_out():
    reading = read(regex(r"\d+", scope="reasoning"), ["<think>", "4", "2", "</think>"])
    assert reading.cut() == (9, 3)


def test_the_markers_count_towards_min_tokens():
    reading = read(text("1"), ["<think>", "a", "</think>", "1", "1"], min_tokens=4)
    assert reading.reader.stopped_by.start == 1


class ChatTokenizer(Tokenizer):
    def __init__(self, name):
        super().__init__()
        self._template = template(name)

    def encode(self, piece, add_special_tokens=True):
        token_id = super().encode(piece)
        return token_id if add_special_tokens else [token_id]

    def apply_chat_template(self, messages, tools, add_generation_prompt, **_):
        options = {"add_generation_prompt": add_generation_prompt, "variables": {"tools": tools}}
        return self._template.render(messages, **options).text


def read_chat(name, rule, pieces, *, choice="auto", special=()):
    tokenizer = ChatTokenizer(name)
    tools = [tool("weather", object_of(city={"type": "string"}))]
    job = Job(rule, None, calls=CallFinder(tokenizer, None).calls(tools, choice))
    reading = Reading(job, "", [], 0)
    for piece in pieces:
        if not reading.reader.hit:
            reading.feed("" if piece in special else piece, tokenizer.encode(piece), None, None)
    reading.finish()
    return reading.reader.stopped_by


CALL = HERMES.write("weather", {"city": "Oslo"})


@pytest.mark.parametrize("lead", ["", "So.\n", "So. "])
def test_a_call_is_spared(lead):
    assert read_chat(QWEN3, text("Oslo") | text("\n") | text("name"), lead + CALL) is None


def test_a_call_whose_markers_vllm_leaves_out_is_spared():
    pieces = ["[TOOL_CALLS]", "weather", "[ARGS]", *'{"city": "Oslo"}']
    name = "unsloth-mistral-Devstral-Small-2507"
    assert read_chat(name, text("Oslo"), pieces, special=pieces[0:3:2]) is None


def test_a_forced_call_in_bare_json_is_spared():
    assert read_chat(QWEN3, text("Oslo"), '{"city": "Oslo"}', choice="required") is None


@pytest.mark.parametrize(
    ("reply", "rule", "choice", "scope"),
    [
        (CALL + "\nIn Oslo.", text("Oslo"), "auto", "answer"),
        (f"Like {CALL}.", text("Oslo"), "auto", "answer"),
        (CALL, text("Oslo"), "none", "answer"),
        (CALL, text("Oslo", scope="all"), "auto", "tool_call"),
    ],
)
def test_rules_still_read_what_is_theirs(reply, rule, choice, scope):
    assert read_chat(QWEN3, rule, reply, choice=choice).scope == scope

"""Where a choice is cut, and how much of it may be sent, which needs no vLLM."""

from __future__ import annotations

from stopwhen.integrations.vllm.job import Job, Markers
from stopwhen.integrations.vllm.reading import Reading
from stopwhen.rules import regex, text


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

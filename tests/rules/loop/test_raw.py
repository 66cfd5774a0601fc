"""Thinking gets its patience on every route, whether or not the reply is split."""

import pytest

import stopwhen as sw
from tests.generation.templates import OPENS_THINKING
from tests.rules.loop.test_loop import circling
from tests.scripted import scripted

CIRCLING = circling(25)
OPENINGS = [("", "<think>\n"), ("", "\n<think>"), ("Hi<think>\n", "")]


def watched(text, size, prompt="", **options):
    watcher = sw.Watcher(sw.loop(**options), prompt=prompt)
    sent = "".join(watcher.feed(text[at : at + size]) for at in range(0, len(text), size))
    return sent + watcher.finish(), watcher.stopped_by


@pytest.mark.parametrize("size", [1, 5, 10_000])
@pytest.mark.parametrize(("prompt", "opening"), OPENINGS)
def test_raw_thinking_is_given_time_and_the_answer_after_it_is_not(prompt, opening, size):
    thinking = f"{opening}{CIRCLING}\n</think>\n\n"
    assert watched(thinking + "Ann.", size, prompt) == (thinking + "Ann.", None)
    kept, stopped_by = watched(thinking + "No, I cannot. " * 100, size, prompt, keep=False)
    assert (kept, stopped_by.start) == (thinking + "No, I cannot. ", len(kept))
    assert watched(thinking + CIRCLING, size, prompt)[1].start > len(thinking)
    assert watched(opening + circling(200), size, prompt)[1]


def test_a_marker_later_in_the_text_buys_no_patience():
    assert watched("Write <think> " + CIRCLING, 5)[1]


@pytest.mark.parametrize(("prompt", "opening"), OPENINGS)
def test_a_completion_that_thinks_is_given_time(prompt, opening):
    with scripted([opening, CIRCLING]) as (llm, _):
        assert llm.complete(prompt, stop_when=sw.loop()).stopped_by is None


def test_a_chat_gives_time_to_its_thinking_alone():
    with scripted([CIRCLING], template=OPENS_THINKING) as (llm, _):
        assert llm.chat("Hi", stop_when=sw.loop()).stopped_by is None
        assert llm.chat("Hi", start="Sure. ", stop_when=sw.loop()).stopped_by.scope == "answer"

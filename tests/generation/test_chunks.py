"""How steps become chunks: cuts, logprobs, usage and failures."""

import itertools
import random

import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.generation.limits import MAX_UNREAD_CHUNKS
from stopwhen.transcript import Logprob
from tests.scripted import scripted
from tests.serving import eventually

LOOP = ["It began well. ", *["Then it went round and round. "] * 300]


def spelt(part):
    return "".join(each.token for each in part.logprobs)


def test_text_ids_and_logprobs_end_at_a_stop_inside_one_step():
    logprobs = [Logprob(text, text.encode(), -1.0) for text in "aXb"]
    with scripted([Step("aXb", [1, 2, 3], logprobs, tokens=3)]) as (llm, _):
        (choice,) = llm.complete("", stop="X", logprobs=True).choices
    assert (choice.text, choice.token_ids, spelt(choice)) == ("a", [1], "a")


def test_each_chunks_logprobs_describe_its_text_through_hold_back_and_cuts():
    chance = random.Random(0)
    for _ in range(150):
        pieces = ["".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(12)]
        stop = "".join(chance.choices("abc", k=chance.randint(2, 6)))
        with scripted(pieces) as (llm, _):
            chunks = list(llm.complete("", stop=stop, logprobs=True, stream=True))
        assert "".join(chunk.text for chunk in chunks) == "".join(pieces).partition(stop)[0]
        for chunk in chunks:
            assert spelt(chunk) == chunk.text
            assert list(chunk.token_ids) == [each.id for each in chunk.logprobs]


def test_a_stop_wins_over_max_tokens_in_the_same_step():
    with scripted([Step("aX", [1], tokens=1, finish="length")]) as (llm, _):
        reply = llm.complete("", stop="X", max_tokens=1)
    assert (reply.text, reply.finish_reason) == ("a", "stop")


def test_usage_counts_to_the_stop_and_a_prompt_once():
    with scripted("abXcd") as (llm, engine):
        reply = llm.complete("", stop="X", n=3, seed=5)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (7, 9)
    assert [request.params["seed"] for request in engine.requests] == [5, 6, 7]


@pytest.mark.parametrize(("echo", "text", "start"), [(False, "cd", 2), (True, "abcd", 4)])
def test_offsets_count_a_prefill_only_if_it_is_returned(echo, text, start):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "ab"}]
    with scripted("cdX") as (llm, _):
        reply = llm.chat(messages, stop="X", echo=echo)
    assert (reply.text, reply.stopped_by.start) == (text, start)


def test_offsets_count_an_echoed_prompt():
    with scripted("c42.") as (llm, _):
        reply = llm.complete("a", start="b", echo=True, stop_regex=r"\d+")
    assert reply.text == "abc42"
    assert reply.text[reply.stopped_by.start : reply.stopped_by.end] == "42"


def test_max_time_cuts_a_silent_engine_short_and_releases_what_was_held():
    with scripted(["a", "E", 600.0]) as (llm, engine):
        reply = llm.complete("", stop="END", max_time=0.5)
        assert engine.open == 0
    assert (reply.text, reply.finish_reason, reply.stopped_by) == ("aE", "length", None)


@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_carries_the_text_so_far_even_what_was_held(stream):
    with scripted(["a", "E", sw.EngineError("gone")]) as (llm, _):
        with pytest.raises(sw.EngineError) as caught:
            list(llm.complete("", stop="END", stream=stream))
    assert caught.value.text == "aE"


def test_recovery_goes_on_from_the_kept_text_and_never_unsays_anything():
    with scripted(LOOP, ["And then it ended."]) as (llm, engine):
        rule = sw.loop(action="recover")
        chunks = list(llm.complete("", stop_when=rule, logprobs=True, stream=True))
    kept, last = engine.requests[1].prefix, chunks[-1]
    assert 1 <= kept.count("Then it went") <= 2
    assert "".join(chunk.text for chunk in chunks) == kept + "And then it ended."
    assert all(spelt(chunk) == chunk.text for chunk in chunks)
    assert "round and round" in engine.requests[1].avoid[0]
    assert (last.finish_reason, last.recoveries) == ("stop", 1)
    assert last.usage.completion_tokens == engine.sent


def test_recovery_gives_up_after_its_retries():
    with scripted(LOOP) as (llm, engine):
        reply = llm.complete("", stop_when=sw.loop(action="recover", retries=2))
    assert (reply.recoveries, len(engine.requests)) == (2, 3)
    assert (reply.finish_reason, reply.stopped_by.rule) == ("length", "loop")


def test_an_engine_that_cannot_go_back_stops_at_the_loop():
    with scripted(LOOP, sw.RequestError("cannot resume")) as (llm, _):
        reply = llm.complete("", stop_when=sw.loop(action="recover"))
    assert (reply.finish_reason, reply.stopped_by.rule, reply.recoveries) == ("length", "loop", 0)


def test_a_reader_that_falls_behind_makes_the_engine_wait():
    with scripted(itertools.repeat("a")) as (llm, engine), llm.complete("", stream=True) as stream:
        eventually(lambda: engine.sent == MAX_UNREAD_CHUNKS)
        assert len(list(itertools.islice(stream, MAX_UNREAD_CHUNKS + 1))) > MAX_UNREAD_CHUNKS
        assert engine.sent <= 3 * MAX_UNREAD_CHUNKS


@pytest.mark.parametrize(
    "params", [{"mirostat": 1}, {"grammar": 'root ::= "a"'}, {"logprobs": 0}, {"min_tokens": 1}]
)
def test_a_parameter_that_the_engine_lacks_is_refused_by_name(params):
    with scripted("a", supports=frozenset()) as (llm, _):
        with pytest.raises(sw.RequestError, match=f"^{next(iter(params))}: the script does not"):
            llm.complete("", **params)


def test_a_neutral_value_is_accepted_by_any_engine():
    neutral = {"mirostat": 0, "mirostat_tau": 3, "top_p": 1, "logprobs": False, "grammar": ""}
    with scripted("a", supports=frozenset()) as (llm, _):
        assert llm.complete("", response_format={"type": "text"}, **neutral).text == "a"

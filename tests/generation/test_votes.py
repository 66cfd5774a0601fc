"""Votes: which samples run, what each votes for, and what the reply says."""

import asyncio
import itertools
import random
import sys
import threading
from collections import Counter

import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.formats import CallDelta
from stopwhen.generation import limits
from stopwhen.generation.ballot import Ballot
from stopwhen.generation.tally import Tally
from stopwhen.params.vote import choices_at_once
from tests.scripted import ScriptedEngine, scripted

FOR_EVER = [3600.0]


def voted(*scripts, vote=True, **params):
    with scripted(*scripts) as (llm, engine):
        reply = llm.chat("Well?", vote=vote, **params)
    assert engine.open == 0
    return reply, engine


def texts(reply):
    return [choice.text for choice in reply.choices]


def test_samples_that_agree_settle_it_and_no_more_are_started():
    reply, engine = voted("So. Answer: 42\nAnd more", stop_when=sw.answer(), n=40)
    assert reply.vote == sw.Vote("42", {"42": 4}, settled=True)
    assert (len(engine.requests), texts(reply)) == (4, ["So. Answer: 42"] * 4)
    assert reply.usage == sw.Usage(prompt_tokens=7, completion_tokens=engine.sent)
    assert reply.to_json()["vote"] == {"answer": "42", "counts": {"42": 4}, "settled": True}


def test_a_winner_comes_first_and_the_others_in_the_order_that_they_began():
    reply, _ = voted("b", [0.01, "c"], [0.02, "A"], "a")
    assert texts(reply) == ["A", "b", "c", "a", "a", "a", "a"]
    assert [choice.index for choice in reply.choices] == list(range(7))
    assert list(reply.vote.counts.items()) == [("A", 5), ("b", 1), ("c", 1)]


def test_n_is_a_cap_of_16_and_a_tie_goes_to_the_earlier_sample():
    reply, engine = voted([0.02, "x"], *"yx" * 7, "y", vote={})
    assert (reply.vote, len(engine.requests)) == (sw.Vote("x", {"x": 8, "y": 8}, False), 16)


def test_false_is_no_vote():
    reply, engine = voted("x", vote=False)
    assert (reply.vote, len(engine.requests)) == (None, 1)


@pytest.mark.parametrize("lead", [1, 2, 4, None])
def test_in_any_order_of_finishing_the_result_is_that_of_one_sample_at_a_time(lead):
    chance = random.Random(0)
    for _ in range(300):
        answers = chance.choices(["a", "a", "b", "c", None], k=chance.randint(1, 20))
        for used in range(1, len(answers) + 1):
            first, second, *_ = *sorted(Counter(filter(None, answers[:used])).values())[::-1], 0, 0
            if first - second >= (lead or 99) or first - second > len(answers) - used:
                break

        tally, running, started = Tally(len(answers), lead), [], 0
        assert tally.needed == choices_at_once({"n": len(answers), "vote": {"lead": lead}})
        while tally.needed and (running or started < len(answers)):
            while len(running) < tally.needed and started < len(answers):
                running, started = [*running, started], started + 1
            sample = running.pop(chance.randrange(len(running)))
            tally.add(sample, answers[sample] and Ballot.of(answers[sample]))
        counts = Counter(filter(None, answers[:used])).most_common()
        assert (started, running, list(tally.vote().counts.items())) == (used, [], counts)
        if lead is None and counts:
            assert counts[0][0] == Counter(filter(None, answers)).most_common(1)[0][0]


def test_quick_samples_do_not_outvote_slow_ones():
    slow = [0.05, "right"]
    reply, _ = voted(slow, slow, slow, "wrong", slow)
    assert reply.vote.counts == {"right": 5, "wrong": 1}


def test_no_lead_runs_until_the_winner_is_out_of_reach():
    reply, engine = voted("a", vote={"lead": None}, n=10)
    assert (len(engine.requests), reply.vote.settled) == (6, True)


def test_a_width_cancels_the_unfinished_and_counts_their_tokens():
    stuck = ["1", "2", "3", *FOR_EVER]
    reply, engine = voted(stuck, stuck, [0.02, "a"], vote={"lead": 2, "width": 3})
    assert (texts(reply), len(engine.requests)) == (["a", "a"], 4)
    assert reply.usage.completion_tokens == 8


def test_a_width_of_one_runs_one_at_a_time():
    engine = ScriptedEngine()
    engine.scripts = [(str(engine.open) for _ in "x") for _ in range(4)]
    with sw.LLM(engine=engine) as llm:
        assert llm.chat("Well?", vote={"width": 1}).vote.counts == {"1": 4}


def test_each_sample_has_the_seed_that_it_would_have_among_all_n():
    _, engine = voted(*"abab", "a", seed=100)
    assert [request.params["seed"] for request in engine.requests] == list(range(100, 108))


def test_a_sample_that_runs_out_of_tokens_abstains():
    reply, _ = voted("Answer: 1\nBut wait, is it?", "2", max_tokens=15)
    assert reply.vote.counts == {"2": 4}
    assert [choice.finish_reason for choice in reply.choices] == ["stop", "length", *["stop"] * 3]


def test_if_all_abstain_there_is_no_answer():
    reply, _ = voted("too long", max_tokens=3, n=5)
    assert (reply.vote, texts(reply)) == (sw.Vote(None, {}, False), ["too"] * 5)


def test_no_sample_is_started_once_time_is_up():
    reply, _ = voted(FOR_EVER, max_time=0.05, n=40)
    assert (len(reply.choices), reply.vote.settled) == (4, False)


def test_a_failed_sample_abstains(caplog):
    busy = sw.EngineError("busy")
    reply, _ = voted(busy, ["half", busy], busy, busy, sw.RequestError("no"), "a")
    assert (reply.vote, texts(reply)) == (sw.Vote("a", {"a": 4}, True), ["a"] * 4)
    assert reply.usage == sw.Usage(prompt_tokens=7, completion_tokens=5)
    assert "5 of a vote's samples failed" in caplog.text


def test_the_vote_fails_only_if_all_do():
    broken = ["half", sw.EngineError("broken")]
    assert voted(*[broken] * 5, "a", n=6)[0].vote.counts == {"a": 1}
    with scripted(broken) as (llm, engine):
        with pytest.raises(sw.EngineError, match="broken") as raised:
            llm.chat("Well?", vote=True, n=6)
        assert (raised.value.text, len(engine.requests)) == ("half", 6)
        assert llm.chat(["Well?"], vote=True)[0].text == "half"


def test_a_request_that_is_refused_is_not_made_n_times():
    with scripted(sw.RequestError("too long")) as (llm, engine):
        with pytest.raises(sw.RequestError, match="too long"):
            llm.chat("Well?", vote=True, n=100, stream=True)
        assert len(engine.requests) == 4


def test_a_stream_gets_the_winner_alone_with_the_vote_and_all_the_usage():
    with scripted("no" * 3000, "yes") as (llm, engine):
        chunks = list(llm.chat("Well?", vote=True, stream=True))
    assert "".join(chunk.text for chunk in chunks) == "yes"
    assert {chunk.index for chunk in chunks} == {0}
    assert (chunks[-1].vote.answer, chunks[-1].usage.completion_tokens) == ("yes", engine.sent)


def test_leaving_ends_every_sample():
    async def main():
        engine = ScriptedEngine(FOR_EVER)
        stream = await sw.AsyncLLM(engine=engine).chat("Well?", vote=True, stream=True)
        assert engine.open == 4
        stream.cancel()
        while engine.open:
            await asyncio.sleep(0)
        assert all(request.lease.ended for request in engine.requests)

    asyncio.run(asyncio.wait_for(main(), 30))


@pytest.mark.parametrize(
    ("text", "params", "answer"),
    [
        ("x=1 y=2 ", {"stop_regex": r"x=(\d) y=(?P<answer>\d)"}, "2"),
        ("x=1 y=2 ", {"stop_regex": r"x=(\d) y=(\d)"}, "1"),
        ("y=2 ", {"stop_regex": r"x=(\d)|y=(\d)"}, "2"),
        ("So x=1 ", {"stop_regex": r"x=\d"}, "x=1"),
        ("Well, yes it is", {"stop_when": sw.text("yes") | sw.text("no")}, "yes"),
        ("Answer: 1\nNo, \\boxed{2}. Bye", {}, "2"),
        (" Paris \n", {}, "Paris"),
        ("Answer: 3\nQuestion:", {"stop": "Question:"}, "3"),
        ("Paris\n\nRome", {"stop_regex": r"\n\n"}, "Paris"),
        ("Paris. Rome", {"stop_when": lambda text: "." in text}, "Paris."),
        (" \n", {}, None),
    ],
)
def test_what_a_sample_votes_for(text, params, answer):
    assert voted(text, n=1, **params)[0].vote.answer == answer


def test_an_echoed_prompt_has_no_say():
    with scripted(" Paris") as (llm, _):
        reply = llm.complete("Answer: 5\nNext:", echo=True, vote=True)
    assert (reply.text, reply.vote.answer) == ("Answer: 5\nNext: Paris", "Paris")


def test_calls_are_voted_on_by_name_and_arguments():
    def call(arguments):
        return [Step(calls=[CallDelta(0, arguments, "id", "add")], tokens=1)]

    scripts = call('{"a": 9}'), call('{"a": 1, "b": 2}'), call('{"b":2,"a":1}')
    with scripted(*scripts, template=None) as (llm, _):
        reply = llm.chat("Well?", vote=True)
    assert list(reply.vote.counts.values()) == [5, 1]
    assert reply.tool_calls[0].arguments == '{"a": 1, "b": 2}'


SAME = [
    ["1,200", "1200.0", "+1200", "$1,200.00", "1.2e3", "01200", "x = 1200", "1200."],
    ["1/2", "0.5", ".50", "\\frac{1}{2}", "\\dfrac12", "2/4"],
    ["-1/2", "\u22120.5", "-\\frac{1}{2}", "\\frac{-1}{2}"],
    ["New York", "new  york", "NEW YORK."],
    ["b", "(B)", "**B**"],
    ["\\left( 1, \\sqrt{2} \\right)", "(1,\\sqrt{2})"],
    ['{"a": [1, 2], "b": 3}', '{"b":3,"a":[1,2]}'],
    ["1e999999999", "10e999999998"],
    *(["1.2"], ["1,2"], ["12"], ["1/0"], ["nan"], ["1e" + "9" * 30], ["[" * 100_000]),
    *(["9007199254740992"], ["9007199254740993"], ["9" * 100_000]),
]


def test_answers_are_compared_without_case_and_numbers_by_value():
    groups = [{Ballot.of(answer).identity for answer in answers} for answers in SAME]
    assert [len(group) for group in groups] == [1] * len(SAME)
    assert all(one != other for (one,), (other,) in itertools.combinations(groups, 2))


def test_a_key_decides_what_is_the_same_and_none_abstains():
    reply, _ = voted("", "abc", "de", "fg", vote={"key": lambda choice: len(choice.text) or None})
    assert (reply.text, reply.vote.counts) == ("de", {"2": 5, "3": 1})
    assert voted("b a", vote={"key": lambda c: sorted(c.text.split())})[0].vote.settled
    assert voted("b a", vote={"key": lambda c: (1, c.text.split())})[0].vote.settled


def test_a_key_may_block_or_be_async():
    together = threading.Barrier(4, timeout=30)
    assert voted("a", vote={"key": lambda _: together.wait() >= 0})[0].vote.counts == {"True": 4}
    assert voted("a", vote={"key": lambda _: asyncio.sleep(0, "b")})[0].vote.answer == "b"


def test_a_key_that_raises_fails_its_sample():
    assert voted("x", "7", vote={"key": lambda choice: int(choice.text)})[0].vote.counts == {"7": 4}
    for key in (lambda _: {}["x"], lambda _: next(iter(())), lambda _: sys.exit()):
        with pytest.raises(sw.StopwhenError, match=r"vote\.key raised"):
            voted("x", vote={"key": key})


@pytest.mark.parametrize("vote", [{"lead": 0}, {"width": 0}, {"key": "len"}, {"led": 2}, "yes"])
def test_bad_options_are_refused(vote):
    with pytest.raises(sw.RequestError, match=r"^vote"):
        voted("x", vote=vote)


def test_a_long_sample_is_kept_in_few_chunks_and_loses_nothing():
    words = [f"{number} " for number in range(300)]
    with scripted(words) as (llm, _):
        chunks = list(llm.chat("Well?", vote=True, logprobs=True, stream=True))
    assert "".join(chunk.text for chunk in chunks) == "".join(words)
    assert [each.id for chunk in chunks for each in chunk.logprobs] == list(range(300))
    assert [token for chunk in chunks for token in chunk.token_ids] == list(range(300))
    assert len(chunks) < 60


def test_a_callers_own_vote_is_not_held_to_the_limits_of_a_server(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_TOKENS", 50)
    with scripted("a", "b" * 20) as (llm, _):
        reply = llm.chat("Well?", vote=True, n=40)
    assert reply.usage.completion_tokens > 50

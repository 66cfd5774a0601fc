"""Rows with parameters of their own, and a batch in front of a server with a rate limit."""

import asyncio
import contextlib
import time
from unittest.mock import Mock

import pytest

import stopwhen as sw
from stopwhen.generation import limits
from stopwhen.grammar import translation
from stopwhen.rules.expr import rule as expr_rule
from tests.engines.remote import upstream
from tests.scripted import ScriptedEngine, scripted


def test_a_rows_parameters_replace_those_of_the_call():
    own = [None, {"n_predict": 1}, {"stop_when": sw.text("d")}, {"max_tokenz": 1}, {"stop": None}]
    with scripted("abcdef") as (llm, _):
        replies = llm.chat([""] * 5, max_tokens=5, stop_when=sw.text("c"), row_params=own)
    assert [reply.text for reply in replies] == ["ab", "a", "abc", "", "ab"]
    assert replies[3].error.param == "max_tokenz"


@pytest.mark.parametrize(
    ("prompts", "own"), [(["a", "b"], [{}]), (["a"], {"seed": 1}), (["a"], [3]), ("a", [{}])]
)
def test_row_params_that_do_not_fit_the_prompts_fail_the_call(prompts, own):
    with scripted("a") as (llm, engine), pytest.raises(sw.RequestError, match=r"^row_params"):
        llm.complete(prompts, row_params=own)
    assert not engine.requests


@pytest.mark.parametrize("in_each_row", [False, True])
def test_a_rule_and_a_grammar_that_rows_share_are_compiled_once(monkeypatch, in_each_row):
    programs, graphs = Mock(wraps=expr_rule.Program), []
    graph = translation.Translation.graph
    monkeypatch.setattr(expr_rule, "Program", programs)
    monkeypatch.setattr(
        translation.Translation, "graph", lambda *given: graphs.append(given) or graph(*given)
    )
    shared = {
        "stop_when": {"type": "expr", "expr": "tokens == 2"},
        "grammar": f'root ::= "abc" | "{in_each_row}"',
    }
    own = [{"seed": seed} | (shared if in_each_row else {}) for seed in range(30)]
    with scripted("abc") as (llm, engine):
        replies = llm.complete([""] * 30, row_params=own, **({} if in_each_row else shared))
    assert {reply.text for reply in replies} == {"ab"}
    assert {request.params["seed"] for request in engine.requests} == set(range(30))
    assert (programs.call_count, len(graphs)) == (1, 1)


def too_many(retry_after=0.01, **more):
    return sw.EngineError("slow down", status=429, retry_after=retry_after, **more)


class Limited(ScriptedEngine):
    """Refuses a request if as many are open as `room()`, and notes how many were at each one."""

    def __init__(self, room, script=(0.01, "Answer: 1")):
        super().__init__(script)
        self.room, self.refused, self.crowds = room, 0, []

    @contextlib.asynccontextmanager
    async def generate(self, request):
        if self.open >= self.room(self):
            self.refused += 1
            await asyncio.sleep(0.005)
            raise too_many()
        self.crowds.append(self.open + 1)
        async with super().generate(request) as steps:
            yield steps


def test_a_batch_slows_down_and_later_speeds_up_again():
    engine = Limited(lambda engine: 2 if len(engine.requests) < 30 else 99, (0.03, "a"))
    with sw.LLM(engine=engine) as llm:
        replies = llm.complete([""] * 150)
    assert {reply.text for reply in replies} == {"a"}
    assert engine.refused < engine.concurrency + 60
    assert max(engine.crowds[-60:]) > 6


@pytest.mark.parametrize(("params", "choices"), [({"n": 5}, 5), ({"vote": True}, 4)])
def test_no_choice_is_lost_or_generated_twice(params, choices):
    engine = Limited(lambda _: 2)
    with sw.LLM(engine=engine) as llm:
        replies = llm.complete([""] * 3, **params)
    assert [(reply.error, len(reply.choices)) for reply in replies] == [(None, choices)] * 3
    assert engine.refused and len(engine.requests) == 3 * choices


def test_the_wait_does_not_count_against_max_time(monkeypatch):
    arrivals, start = [], sw.generation.generation.Generation.start
    monkeypatch.setattr(
        "stopwhen.generation.generation.Generation.start",
        lambda *given: arrivals.append(given[-1]) or start(*given),
    )
    with scripted(too_many(0.2), "abc") as (llm, _):
        [reply] = llm.complete([""], max_time=600)
    assert reply.text == "abc" and arrivals[1] - arrivals[0] >= 0.2


def test_retry_after_is_obeyed_in_front_of_a_server(caplog):
    asked = []

    def answer(_):
        asked.append(time.monotonic())
        if len(asked) > 1:
            return upstream.says("ok")
        return upstream.Answer({"error": {"message": "slow down"}}, 429, {"Retry-After": "1"})

    with upstream.scripted() as server, sw.LLM(engine=server.url, parallel=1) as llm:
        server.script = [answer]
        assert [reply.text for reply in llm.chat(["a", "b"])] == ["ok", "ok"]
    assert asked[1] - asked[0] >= 1
    assert "slow down; the batch waits 1 s" in caplog.text


@pytest.mark.parametrize("retry_after", [0.05, 0, None, 86_400])
def test_rows_fail_once_the_wait_is_past_its_limit(monkeypatch, retry_after):
    monkeypatch.setattr(limits, "MAX_RATE_LIMIT_SECONDS", 0.2)
    with scripted(too_many(retry_after)) as (llm, _):
        replies = llm.complete([""] * 100)
    assert all("MAX_RATE_LIMIT_SECONDS" in str(reply.error) for reply in replies)
    assert {(reply.error.status, reply.error.retry_after) for reply in replies} == {
        (429, retry_after)
    }


def test_a_server_that_asks_for_too_long_a_wait_is_left_alone():
    with scripted(too_many(86_400)) as (llm, engine):
        engine.concurrency = 1
        llm.complete([""] * 100)
    assert len(engine.requests) == 1


def test_an_empty_account_and_a_single_prompt_do_not_wait():
    with scripted(too_many(None, code="insufficient_quota"), too_many(), "a") as (llm, _):
        assert llm.complete([""])[0].error.code == "insufficient_quota"
        with pytest.raises(sw.EngineError, match="slow down"):
            llm.complete("")

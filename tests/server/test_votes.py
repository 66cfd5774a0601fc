"""Votes over HTTP, on a scripted engine."""

import contextlib
import json

import httpx
import openai
import pytest

import stopwhen as sw
from tests.scripted import ScriptedEngine
from tests.serving import serving

SAMPLES = ("Answer: 7\nMore", "Answer: 1,200\nMore", "So \\boxed{1200.0}.")
VOTE = {"answer": "1,200", "counts": {"1,200": 5, "7": 1}, "settled": True}
ASKED = {"vote": True, "stop_when": {"type": "answer"}}
CHAT = {"model": "any", "messages": [{"role": "user", "content": "Well?"}]}


@contextlib.contextmanager
def served(*scripts):
    engine = ScriptedEngine(*scripts)
    with serving(engine) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        yield url, client, engine


def events(response):
    lines = (line.removeprefix("data: ") for line in response.text.splitlines())
    return [json.loads(line) for line in lines if line.startswith("{")]


def test_a_reply_has_the_vote_and_the_finished_samples():
    with served(*SAMPLES) as (_, client, engine):
        reply = client.chat.completions.create(**CHAT, n=40, extra_body=ASKED)
    assert (reply.vote, reply.usage.completion_tokens) == (VOTE, engine.sent)
    assert [choice.index for choice in reply.choices] == list(range(6))
    assert reply.choices[0].message.content == "Answer: 1,200"


def test_a_stream_is_the_winner_alone():
    usage = {"stream_options": {"include_usage": True}}
    with served(*SAMPLES) as (_, client, engine):
        chunks = list(
            client.chat.completions.create(**CHAT, **usage, stream=True, extra_body=ASKED)
        )
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert {choice.index for choice in choices} == {0}
    assert "".join(choice.delta.content or "" for choice in choices) == "Answer: 1,200"
    assert (chunks[-2].vote, chunks[-1].usage.completion_tokens) == (VOTE, engine.sent)


@pytest.mark.parametrize("stream", [False, True])
def test_each_prompt_has_a_vote_of_its_own(stream):
    body = {"prompt": ["one", "two"], "vote": {"lead": 2}, "n": 5, "stream": stream}
    with served("a", "a", "b") as (url, _, _):
        response = httpx.post(f"{url}/v1/completions", json=body, timeout=60)
    choices = [choice for event in events(response) for choice in event["choices"]]
    ended = {each["index"]: each.get("vote") for each in choices if each["finish_reason"]}
    assert sorted(ended) == ([0, 5] if stream else [0, 1, 5, 6])
    assert (ended[0]["counts"], ended[5]["counts"]) == ({"a": 2}, {"b": 2})


def test_llama_servers_route_has_it_on_the_first_result():
    with served(*SAMPLES) as (url, _, _):
        results = httpx.post(f"{url}/completion", json={"prompt": "Well?", **ASKED}).json()
    assert (results[0]["content"], results[0]["vote"]) == ("Answer: 1,200", VOTE)


def test_it_works_in_front_of_a_server_which_is_asked_for_no_vote():
    with served("Answer: 5\nMore") as (url, _, engine), sw.LLM(engine=url) as llm:
        reply = llm.chat("Well?", vote=True, stop_when=sw.answer(), seed=1)
    assert reply.vote == sw.Vote("5", {"5": 4}, settled=True)
    assert sorted(request.params["seed"] for request in engine.requests) == [1, 2, 3, 4]
    assert not any("vote" in request.params for request in engine.requests)

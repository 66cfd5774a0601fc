"""The plugin in a real `vllm serve`, through the OpenAI SDK."""

from __future__ import annotations

import json
from pathlib import Path

import httpx
import openai
import pytest
from huggingface_hub import snapshot_download

from tests.manual.pages import example
from tests.vllm_server import MODEL, vllm_server

pytestmark = pytest.mark.vllm

COUNTING = "1, 2, 3, 4,"
SIX = {"type": "text", "text": ", 6"}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # Two of the model's unused tokens are renamed, so that a grammar can make it "think".
    folder = tmp_path_factory.mktemp("tokenizer")
    model = Path(snapshot_download(MODEL, allow_patterns="*.json", local_files_only=True))
    tokenizer = (model / "tokenizer.json").read_text()
    for old, new in {"<issue_start>": "<think>", "<issue_closed>": "</think>"}.items():
        tokenizer = tokenizer.replace(old, new)
    tokenizer = json.loads(tokenizer)
    for token in tokenizer["added_tokens"]:
        token["special"] = "think>" not in token["content"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = json.loads((model / "tokenizer_config.json").read_text())
    kept = {name: config[name] for name in ("chat_template", "eos_token", "bos_token")}
    (folder / "tokenizer_config.json").write_text(json.dumps(kept))

    functions = str(Path(__file__).with_name("functions.py"))
    with vllm_server(
        f"--tokenizer={folder}",
        "--reasoning-parser=qwen3",
        '--default-chat-template-kwargs={"enable_thinking": false}',
        '--structured-outputs-config={"enable_in_reasoning": true}',
        variables={"VLLM_PLUGINS": "stopwhen", "STOPWHEN_FUNCTIONS": functions},
    ) as running:
        yield running


@pytest.fixture
def ask(server):
    """Send a request, and return its choices, joined if they were streamed, and its usage."""

    def send(*, stream=False, prompt=COUNTING, messages=None, **body):
        options = {"model": MODEL, "temperature": 0, "max_tokens": 30, "extra_body": body}
        if stream:
            options |= {"stream": True, "stream_options": {"include_usage": True}}
        if messages:
            response = client.chat.completions.create(messages=messages, **options)
        else:
            response = client.completions.create(prompt=prompt, **options)
        choices = {}
        for chunk in response if stream else [response]:
            for part in chunk.model_dump()["choices"]:
                choice = choices.setdefault(part["index"], {"text": "", "thought": "", "ids": []})
                message = part.get("delta") or part.get("message") or {"content": part["text"]}
                choice["text"] += message["content"] or ""
                choice["thought"] += message.get("reasoning") or ""
                choice["ids"] += part.get("token_ids") or []
                if part["finish_reason"]:
                    choice |= {key: part[key] for key in ("finish_reason", "stop_reason")}
                    choice["stopped_by"] = part["stopped_by"]
        return [choices[index] for index in sorted(choices)], chunk.usage

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield send


def made_to_say(script):
    """The fields of a chat whose reply a grammar dictates."""
    return {
        "messages": [{"role": "user", "content": "Hello"}],
        "structured_outputs": {"choice": [script]},
        "max_tokens": 80,
    }


@both_ways
def test_a_completion_is_cut_and_its_usage_counts_the_stop(ask, stream):
    [choice], usage = ask(stream=stream, stop_when=SIX, return_token_ids=True)
    assert (choice["text"], len(choice["ids"]), usage.completion_tokens) == (" 5", 2, 5)
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", "text")
    assert choice["stopped_by"] == {
        "rule": "text",
        "match": ", 6",
        "scope": "answer",
        "start": 2,
        "end": 5,
    }


@both_ways
def test_a_chat_ends_at_a_settled_pattern(ask, stream):
    [choice], _ = ask(stream=stream, stop_regex=r"is (\d+)", **made_to_say("It is 421, I think."))
    assert (choice["text"], choice["stopped_by"]["groups"]) == ("It is 421", {"1": "421"})


@both_ways
@pytest.mark.parametrize("route", [{}, made_to_say("Hello there")])
def test_a_reply_that_is_cut_to_nothing_still_finishes(ask, stream, route):
    rule = {"type": "regex", "pattern": "...", "keep": False}
    [choice], _ = ask(stream=stream, stop_when=rule, **route)
    assert (choice["text"], choice["finish_reason"]) == ("", "stop")


@both_ways
def test_every_choice_of_every_prompt_has_its_own_report(ask, stream):
    prompts = [COUNTING, "a b c d e f", "5, 6, 7,"]
    options = {"n": 2, "temperature": 1, "top_k": 1, "max_tokens": 8}
    choices, _ = ask(stream=stream, prompt=prompts, stop_regex=[r"\d"], **options)
    matches = [choice["stopped_by"] and choice["stopped_by"]["match"] for choice in choices]
    assert matches == ["5", "5", None, None, "8", "8"]


@both_ways
@pytest.mark.parametrize("rule", [None, {"type": "loop"}])
def test_stopped_by_is_null_when_vllm_ends_the_reply(ask, stream, rule):
    [choice], _ = ask(stream=stream, stop=[", 6"], stop_when=rule)
    assert (choice["text"], choice["stop_reason"], choice["stopped_by"]) == (" 5", ", 6", None)


@both_ways
def test_rules_read_the_answer_unless_their_scope_says_otherwise(ask, stream):
    chat = made_to_say("<think>12 or 13?</think>It is 42, surely.")
    chat["structured_outputs"] = {"regex": r"<think>12 or 13\?</think>It is 42, surely\."}
    # Left alone, the model would spell the markers out letter by letter.
    chat |= {"chat_template_kwargs": {"enable_thinking": True}, "logit_bias": {8: 100, 10: 100}}
    [answer], _ = ask(stream=stream, stop_regex=r"\d+", **chat)
    assert (answer["thought"], answer["text"]) == ("12 or 13?", "It is 42")
    assert (answer["stopped_by"]["start"], answer["stopped_by"]["end"]) == (6, 8)
    [thought], _ = ask(
        stream=stream, stop_when={"type": "text", "text": " or", "scope": "reasoning"}, **chat
    )
    assert (thought["thought"], thought["text"]) == ("12", "")


@pytest.mark.parametrize("echo", [False, True])
@pytest.mark.parametrize("content", ['{"a":', [{"type": "text", "text": '{"a":'}]])
def test_rules_read_a_continued_message(ask, echo, content):
    chat = made_to_say(" 1} and more")
    chat["messages"].append({"role": "assistant", "content": content})
    options = {"continue_final_message": True, "add_generation_prompt": False, "echo": echo}
    [choice], _ = ask(stop_when={"type": "json"}, **chat, **options)
    assert choice["text"] == ('{"a": 1}' if echo else " 1}")
    assert choice["stopped_by"]["end"] == len(choice["text"])


def test_the_operators_functions_are_offered_by_name(ask):
    [choice], _ = ask(stop_when={"type": "function", "name": "after_commas", "args": {"commas": 2}})
    assert (choice["text"], choice["stopped_by"]["name"]) == (" 5, 6,", "after_commas")


@both_ways
def test_a_failing_function_fails_its_own_request_alone(ask, stream):
    with pytest.raises(openai.APIError, match="broken raised KeyError") as failure:
        ask(stream=stream, stop_when={"type": "function", "name": "broken"})
    assert failure.value.body["code"] == 500
    assert ask(stop_when=SIX)[0][0]["text"] == " 5"


@both_ways
@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"stop_when": "END"}, "stop_when"),
        ({"stop_when": [SIX, {"type": "regex", "pattern": "("}]}, "stop_when[1].pattern"),
        ({"stop_when": {"type": "function", "name": "os.system"}}, "stop_when.name"),
        ({"stop_when": {"type": "loop", "action": "recover"}}, "stop_when"),
        ({"stop_regex": ["a", r"(a)\1"]}, "stop_regex[1]"),
        ({"stop_when": SIX, "use_beam_search": True}, "stop_when"),
    ],
)
def test_a_bad_rule_is_a_400_and_is_never_queued(ask, server, stream, body, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(stream=stream, request_id="refused", **body)
    assert refusal.value.param == param
    assert "refused" not in server.steps.path.read_text()


def test_a_batch_of_chats_takes_a_rule(server):
    body = made_to_say("It is 42, surely.") | {"stop_regex": r"\d+"}
    body["messages"] = [body["messages"]] * 2
    choices = httpx.post(f"{server.url}/v1/chat/completions/batch", json=body, timeout=120).json()
    assert [choice["stopped_by"]["match"] for choice in choices["choices"]] == ["42", "42"]


def test_the_responses_route_refuses_a_rule(server):
    response = httpx.post(f"{server.url}/v1/responses", json={"input": "Hi", "stop_when": SIX})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "stop_when")


def test_a_stop_frees_the_worker(ask, server):
    ask(stop_when=SIX, max_tokens=500, request_id="stopped")
    # The match ends at the fifth token. How many more run before the abort lands is a race.
    assert 5 <= server.steps.count("stopped") < 15


def test_a_client_that_leaves_frees_the_worker(server):
    body = {"prompt": COUNTING, "max_tokens": 500, "ignore_eos": True, "stream": True}
    body |= {"stop_regex": "never", "request_id": "left"}
    with httpx.stream("POST", f"{server.url}/v1/completions", json=body, timeout=120) as response:
        next(response.iter_lines())
    assert server.steps.count("left") < 50


def test_the_manuals_request_stops_at_ten(server):
    path, request = example("vllm.md", "VLLM_PLUGINS=stopwhen").curl()
    [choice] = httpx.post(server.url + path, **request, timeout=240).json()["choices"]
    assert (choice["text"], choice["stopped_by"]["match"]) == (" 5, 6, 7, 8, 9, 10", "10")

"""The real model, through the real OpenAI SDK."""

import json

import openai
import pydantic
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from stopwhen.engines import open_engine
from tests.conftest import MODEL
from tests.serving import eventually, serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK, of /v1/completions

FENCE = r"(?s)```.+?```"
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def asking(text, **params):
    return {"model": "any", "messages": [{"role": "user", "content": text}], **params}


def events(response):
    lines = [line[6:] for line in response.text.split("\n\n") if line.startswith("data: ")]
    assert lines.pop() == "[DONE]"
    return lines


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_ends_at_the_closing_fence_and_the_model_stops_working(client, engine, stream):
    before = engine.scheduler.sampled
    request = asking("Write a Python function that adds two numbers.", temperature=0)
    request["extra_body"] = {"stop_regex": FENCE}
    if stream:
        *chunks, last = client.chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        choice, usage = chunks[-1].choices[0], last.usage
    else:
        reply = client.chat.completions.create(**request)
        choice, usage, text = reply.choices[0], reply.usage, reply.choices[0].message.content
    assert text.count("```") == 2
    assert text.endswith("```")
    assert (choice.finish_reason, choice.stopped_by["end"]) == ("stop", len(text))
    eventually(lambda: not engine.scheduler.status().running)
    assert engine.scheduler.sampled - before <= usage.completion_tokens + 1


def test_a_request_from_a_llama_cpp_user_works_as_it_stands(http):
    body = {"temperature": 1.0, "min_p": 0.01, "top_k": 0, "top_p": 1, "repeat_penalty": 1}
    body |= {"grammar": 'root ::= ("Hello!" | "Hi!")'}
    body |= {"messages": [{"role": "user", "content": "Hi"}]}
    reply = http.post("/v1/chat/completions", json=body, headers={"Authorization": "Bearer no-key"})
    assert reply.json()["choices"][0]["message"]["content"] in ("Hello!", "Hi!")
    assert reply.json()["model"] == MODEL


def test_parse_returns_a_pydantic_model(client):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    request = asking("Ann is 31 years old.", temperature=0)
    reply = client.chat.completions.parse(**request, response_format=Person)
    assert isinstance(reply.choices[0].message.parsed, Person)


@pytest.mark.parametrize(
    "params",
    [
        {"n": 2, "logprobs": True, "top_logprobs": 2, "stop": " "},
        {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 30},
    ],
)
def test_chat_replies_and_chunks_fit_openais_published_types(http, params):
    body = asking("Weather in Oslo?", max_tokens=4, temperature=0) | params
    ChatCompletion.model_validate_json(
        http.post("/v1/chat/completions", json=body).text, strict=True
    )
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    for event in events(http.post("/v1/chat/completions", json=body)):
        ChatCompletionChunk.model_validate_json(event, strict=True)


def test_completions_fit_openais_published_types_and_index_every_prompt(http):
    prompts = ["1 2 3 4 5\n" * 3 + "1 2 3", "a b c d e\n" * 3 + "a b c"]
    body = {"prompt": prompts, "n": 2, "max_tokens": 3, "logprobs": 1, "temperature": 0}
    reply = Completion.model_validate_json(
        http.post("/v1/completions", json=body).text, strict=True
    )
    assert [choice.text[:2] for choice in reply.choices] == [" 4", " 4", " d", " d"]
    streamed = [""] * 4
    for event in events(http.post("/v1/completions", json=body | {"stream": True})):
        (choice,) = json.loads(event)["choices"]
        assert choice["logprobs"]["text_offset"][0] == len(streamed[choice["index"]])
        streamed[choice["index"]] += choice["text"]
    assert streamed == [choice.text for choice in reply.choices]


def test_a_prompts_own_logprobs_are_those_it_would_be_generated_with(client, http):
    prompt = "one two three four five six seven eight nine ten " * 8  # more than one pass
    made = client.completions.create(
        model="", prompt=prompt, max_tokens=3, logprobs=1, temperature=0
    )
    text = prompt + made.choices[0].text
    tokens = http.post("/tokenize", json={"content": prompt}).json()["tokens"]
    tokens += http.post("/tokenize", json={"content": made.choices[0].text}).json()["tokens"]
    (scored,) = client.completions.create(
        model="", prompt=[tokens], max_tokens=0, logprobs=1, echo=True
    ).choices
    assert scored.text == "".join(scored.logprobs.tokens) == text
    assert scored.logprobs.token_logprobs[0] is None
    wanted = pytest.approx(made.choices[0].logprobs.token_logprobs, abs=0.3)
    assert scored.logprobs.token_logprobs[-3:] == wanted


def test_a_prefill_in_parts_is_the_same_prompt_as_a_string(client, http):
    def continuing(content):
        request = asking("What is the capital of France?")
        request["messages"].append({"role": "assistant", "content": content})
        return request

    whole = continuing("The capital of France is ")
    parts = continuing(
        [{"type": "text", "text": text} for text in ("The capital", " of France is ")]
    )
    prompts = [http.post("/apply-template", json=each).json()["prompt"] for each in (whole, parts)]
    assert prompts[0] == prompts[1]
    assert prompts[0].endswith("assistant\nThe capital of France is ")
    reply = client.chat.completions.create(**parts, max_tokens=2, temperature=0)
    assert reply.choices[0].message.content.startswith("Paris")


@pytest.mark.parametrize(
    ("params", "param", "words"),
    [
        ({"grammar": "root ::= missing"}, "grammar", "missing"),
        ({"grammar": 'other ::= "a"'}, "grammar", "root"),
        ({"grammar": 'root ::= "a"', "start": "b"}, "start", "grammar"),
        ({"stop": [""]}, "stop", "empty"),
        ({"stop_token_ids": [10**6]}, "stop_token_ids", "not a token id"),
        ({"logit_bias": {"-5": 1}}, "logit_bias", "not a token id"),
        ({"messages": [{"role": "user", "content": "a " * 2000}]}, None, "context of 1024"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0]",
            "text",
        ),
    ],
)
def test_what_can_be_known_early_is_a_status_even_for_a_stream(client, params, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        client.chat.completions.create(**asking("Hi"), stream=True, extra_body=params)
    assert caught.value.param == param


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == [MODEL]


def test_a_tool_round_trip_with_the_default_model():
    with serving(open_engine(None, None, {"context": 512, "parallel": 1})) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="no-key")
        request = asking("What is the weather in Paris?", tools=[WEATHER], temperature=0)
        with client.chat.completions.stream(**request) as stream:
            (choice,) = stream.get_final_completion().choices
        (made,) = choice.message.tool_calls
        assert (choice.finish_reason, made.function.name) == ("tool_calls", "get_weather")
        assert "Paris" in json.loads(made.function.arguments)["city"]

        result = {"role": "tool", "tool_call_id": made.id, "content": "17 degrees and sunny"}
        request["messages"] += [choice.message, result]
        answer = client.chat.completions.create(**request, max_tokens=40)
    assert answer.choices[0].message.content

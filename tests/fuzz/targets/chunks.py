"""Whatever chunks a server sends, the gateway's client gets a reply or a named error, in JSON."""

import contextlib
import json

from stopwhen.engines.protocol import Engine, PromptInfo
from stopwhen.engines.remote import ollama
from stopwhen.engines.remote.client import Address, Client
from stopwhen.engines.remote.dialects import ANY_SUPPORTS, DIALECTS
from stopwhen.engines.remote.events import DONE
from stopwhen.engines.remote.filters import StepFilter
from stopwhen.engines.remote.server import Server
from stopwhen.engines.remote.steps import ChunkReader
from tests.fuzz.harness import random_for
from tests.fuzz.requests import application, post

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 99}
REQUESTS = [
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", CHAT | {"logprobs": True, "top_logprobs": 2, "stop": "b"}),
    ("/v1/completions", {"prompt": "Hi", "logprobs": 2, "return_token_ids": True, "n": 2}),
    ("/completion", {"prompt": "Hi", "n_probs": 2}),
    ("/v1/responses", {"input": "Hi", "include": ["message.output_text.logprobs"]}),
    ("/v1/messages", CHAT),
]

SCORE = {"token": "a", "logprob": -0.5, "bytes": [97], "id": 5}
USAGE = {
    "prompt_tokens": 5,
    "completion_tokens": 3,
    "prompt_tokens_details": {"cached_tokens": 2},
    "completion_tokens_details": {"reasoning_tokens": 1},
    "cost": 0.5,
}


def chunk(finish=None, choice=None, **delta):
    given = {"index": 0, "delta": delta, "finish_reason": finish} | (choice or {})
    return {"id": "c", "object": "chunk", "created": 1, "model": "m", "choices": [given]}


def call(arguments, index=0, **more):
    return {"index": index, "function": {"name": "f", "arguments": arguments}, **more}


SEEDS = [
    {
        "chunks": [
            chunk(role="assistant", content="", refusal=None),
            chunk(reasoning_content="Hm", reasoning_details=[{"index": 0, "text": "Hm"}]),
            chunk(None, {"token_ids": [5], "logprobs": {"content": [SCORE]}}, content="a"),
            chunk(
                None, {"logprobs": {"content": [SCORE | {"top_logprobs": [SCORE]}]}}, content="a"
            ),
            chunk("stop", {"stop_reason": "b", "usage": USAGE}, content="bc"),
            {"choices": [], "usage": USAGE, "x_groq": {"usage": USAGE}},
        ]
    },
    {
        "chunks": [
            chunk(tool_calls=[call('{"a":', id="x", type="function", extra_content={"s": "1"})]),
            chunk(tool_calls=[{"index": 0, "function": {"arguments": "1}"}}, call({"b": 2}, 1)]),
            chunk(tool_calls=[{"index": 2, "id": "y", "custom": {"name": "g", "input": "ls"}}]),
            chunk("tool_calls") | {"timings": {"cache_n": 1, "prompt_n": 4, "predicted_n": 3}},
        ]
    },
    {
        "chunks": [
            chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]),
            chunk(content="<think>a</think>\ud83d", reasoning=None),
            chunk(content="\ude00", annotations=[{"type": "url"}]),
            chunk("content_filter: SPII", refusal="No"),
        ]
    },
    {
        "chunks": [
            {
                "choices": [
                    {
                        "text": "ab",
                        "token_ids": [1, 2],
                        "logprobs": {
                            "tokens": ["a", "b"],
                            "token_logprobs": [-1.0, None],
                            "top_logprobs": [{"a": -1.0}, None],
                        },
                    }
                ]
            },
            {"choices": [{"text": "", "finish_reason": "length"}], "usage": USAGE},
        ]
    },
    {"chunks": [{"error": {"message": "No", "code": 429, "metadata": {"raw": '{"detail": "x"}'}}}]},
    {
        "chunks": [
            chunk(content="a"),
            {"error": {"detail": [{"msg": "x", "loc": [1]}], "param": "n"}},
        ]
    },
    {
        "ollama": True,
        "chunks": [
            {"model": "m", "message": {"content": "", "thinking": "Hm"}, "done": False},
            {"response": "é", "logprobs": [{"token": "\ufffd", "logprob": -1}] * 2},
            {"message": {"content": "a", "tool_calls": [call({"a": 1}, id="x")]}},
            {"response": "", "done": True, "done_reason": "stop"}
            | {"prompt_eval_count": 5, "eval_count": 3},
        ],
    },
]


class Replaying(Engine):
    """Reads given events as the remote engine reads those of its server."""

    name, model, supports, relays = "the server", "m", ANY_SUPPORTS, True
    client = Client(Address.parse("http://127.0.0.1"), None, 1)  # It only words the errors.

    def load(self, chunks, dialect):
        self.events = [*(json.dumps(each).encode() for each in chunks), DONE]
        self.server = Server(self.client, DIALECTS[dialect], self.model, {})

    @contextlib.asynccontextmanager
    async def generate(self, request):
        async with contextlib.aclosing(self._steps(request)) as steps:
            yield steps

    async def close(self):
        pass

    async def _steps(self, request):
        translate = ollama.to_chunk if self.server.dialect.is_ollama else None
        reader = ChunkReader(self.server, request, StepFilter(), PromptInfo(0), translate)
        for event in self.events:
            for step in reader.read(event):
                yield step
        yield reader.last_step()


ENGINE = Replaying()
APP = application(ENGINE)


def check(case):
    if not isinstance(case.get("chunks"), list):
        return False
    random = random_for(case)
    dialect = random.choice(["openai", "vllm", "llama-server"])
    ENGINE.load(case["chunks"], "ollama" if case.get("ollama") else dialect)
    path, body = random.choice(REQUESTS)
    status, _ = post(APP, path, body | {"stream": random.random() < 0.5})
    assert status != 500
    return status == 200

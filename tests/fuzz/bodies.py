"""What must hold for any body of a chat, whichever API spells it."""

from stopwhen.engines.template import Rendered
from tests.fuzz.harness import random_for
from tests.fuzz.requests import application, post
from tests.generation.templates import QWEN3, real
from tests.scripted import ScriptedEngine

TEMPLATES = [QWEN3, "Qwen3-Coder", "openai-gpt-oss-120b", "google-gemma-4-31B-it"]
#: One with no template stands for a remote server.
ENGINES = [ScriptedEngine(["Hi", " 7"], template=each) for each in [None, *map(real, TEMPLATES)]]
APPS = list(map(application, ENGINES))

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PICTURE = "data:image/png;base64,AAAA"
#: Our own parameters, which both APIs take beside theirs.
OWN = {
    "stop_when": [{"type": "regex", "pattern": r"\d+"}, {"type": "text", "text": "x", "count": 2}],
    "stream_options": {"include_usage": True},
    "chat_template_kwargs": {"enable_thinking": False},
    "logit_bias": {"5": -1},
    "seed": 1,
    "n": 1,
    "min_tokens": 1,
    "max_time": 60,
    "start": "So",
    "return_token_ids": True,
}


def check_body(path, body):
    """It is served or refused, in JSON, and a tokenizer could take its prompt."""
    engine, app = random_for(body).choice(list(zip(ENGINES, APPS, strict=True)))
    engine.requests.clear()
    status, _ = post(app, path, body)
    assert status in (200, 400), status
    for request in engine.requests:
        request.prefix.encode()
        if isinstance(request.prompt, Rendered):
            request.prompt.text.encode()
    return status == 200

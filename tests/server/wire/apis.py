"""What the tests of the Responses and Messages APIs share."""

import contextlib
import json

import httpx

from stopwhen.engines import open_engine
from stopwhen.formats.calls import HERMES
from tests.engines.remote import upstream
from tests.generation.templates import QWEN3, real
from tests.scripted import ScriptedEngine
from tests.serving import serving

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OSLO, ROME = (HERMES.write("get_weather", {"city": city}) for city in ("Oslo", "Rome"))
NUMBER = {"type": "regex", "pattern": r"\d+"}
PICTURE = "data:image/png;base64,AAAA"


class ResumingEngine(ScriptedEngine):
    """Goes on with a text from where it was stopped, as it is when a call begins."""

    def _steps(self, script, request):
        rest = script.removeprefix(request.prefix) if isinstance(script, str) else script
        return super()._steps(rest, request)


@contextlib.contextmanager
def scripted_server(*scripts, template=None, **settings):
    """Yield an HTTP client, and the scripted engine behind its server."""
    engine = ResumingEngine(*scripts, template=template or real(QWEN3))
    with serving(engine, **settings) as url, httpx.Client(base_url=url, timeout=60) as http:
        yield http, engine


@contextlib.contextmanager
def gateway(*script, dialect="openai", **settings):
    """Yield an HTTP client, and the scripted server behind its gateway."""
    with upstream.scripted() as behind:
        behind.script = list(script) or behind.script
        engine = open_engine(None, behind.url, {"dialect": dialect})
        with serving(engine, **settings) as url, httpx.Client(base_url=url, timeout=60) as http:
            yield http, behind


def events_of(response):
    """The events of a stream, each of which must be sent under the name of its type."""
    assert response.status_code == 200, response.text
    events = []
    for framed in response.text.split("\n\n")[:-1]:
        if not framed.startswith(":"):
            name, data = framed.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
    return events


def order_of(events):
    """Their types, with each run of one type as one."""
    kinds = [event["type"] for event in events]
    return [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]


def call_delta(index, arguments, name=None, **more):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    return upstream.delta(tool_calls=[{"index": index, **opening, "function": function, **more}])


SIGNATURE = {"extra_content": {"google": {"thought_signature": "abc"}}}
#: A call that a server has signed, from a model that was not asked for by name.
SIGNED = [
    call_delta(0, "", "get_weather", **SIGNATURE) | {"model": "big"},
    upstream.delta("tool_calls"),
    upstream.DONE,
]
#: Two calls whose pieces come in turn, as some servers send them.
INTERLEAVED = [
    call_delta(0, '{"city":', "get_weather"),
    call_delta(1, '{"city":', "get_weather"),
    call_delta(0, '"Oslo"}'),
    call_delta(1, '"Rome"}'),
    upstream.delta("tool_calls"),
    upstream.DONE,
]

"""A real template as a chat uses it, and what its splitter and its grammar make of a text."""

import contextlib
import functools
import json
import re
from types import SimpleNamespace
from typing import NamedTuple

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.engines.template import ChatTemplate
from stopwhen.formats import Splitter
from stopwhen.generation.plan import Planner
from tests.generation.templates import real
from tests.scripted import ScriptedEngine, token

QUESTION = {"role": "user", "content": "What now?"}


class Turn(NamedTuple):
    reasoning: str = ""
    text: str = ""
    calls: list = []  # noqa: RUF012


def tool(name, parameters, **more):
    function = {"name": name, "description": "A tool.", "parameters": parameters, **more}
    return {"type": "function", "function": function}


def object_of(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@functools.cache
def template(name):
    return ChatTemplate(real(name), {"bos_token": "<s>", "eos_token": "</s>"})


def plan(name, messages=(QUESTION,), **params):
    supports = ScriptedEngine().supports
    engine = SimpleNamespace(template=template(name), supports=supports, continues_chat=True)
    return Planner(engine, params, chat=True).plan(list(messages))


def pieces(plan, parts, *, tokens=False):
    """The pieces of a text that arrives in these parts, where nothing is written again."""
    toolset = plan.calls and plan.calls.toolset
    splitter = Splitter(plan.thinking, plan.place, toolset, plan.frame, constrains=False)
    found = [piece for part in parts for piece in splitter.feed(part, token=tokens)]
    found += splitter.flush()
    assert "".join(piece.text for piece in found) == "".join(parts)
    return found


def text_of(pieces, kind):
    return "".join(piece.text for piece in pieces if piece.kind == kind)


def split(plan, parts, **options):
    found, calls = pieces(plan, parts, **options), {}
    for delta in (delta for piece in found for delta in piece.calls):
        calls.setdefault(delta.index, [delta.name, ""])[1] += delta.arguments
    parsed = [(name, json.loads(arguments)) for name, arguments in calls.values()]
    return Turn(text_of(found, "reasoning"), text_of(found, "answer"), parsed)


def turn_of(reply):
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    return Turn(reply.reasoning, reply.text, calls)


class Reciting(ScriptedEngine):
    """Goes on with one text from wherever it is asked to, a marker or a character at a time."""

    async def _steps(self, script, request):
        assert script.startswith(request.prefix), request.prefix
        for number, text in enumerate(re.findall(r"(?s)\w+|.", script[len(request.prefix) :])):
            yield token(text, number, request)
        yield Step(finish="stop")


@contextlib.contextmanager
def reciting(name, text):
    """Yield an `LLM` whose model means to write a text, under a real template, and its engine."""
    engine = Reciting(text)
    engine.template = template(name)
    with sw.LLM(engine=engine) as llm:
        yield llm, engine

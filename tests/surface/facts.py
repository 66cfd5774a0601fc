"""The public surface of the installed stopwhen, as lines of `subject: claim`.

It is read as a user would meet it: by importing public names, looking at what they return, and
asking a running server. So modules and private classes can be moved and renamed freely.

At a release, `python -m tests.surface.facts` adds the new lines to the files in `released/`.
"""

import asyncio
import importlib
import inspect
import json
import re
import sys
import typing
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import httpx
import typer
from prometheus_client.parser import text_string_to_metric_families
from typing_extensions import is_typeddict

import stopwhen as sw
from benchmarks.servers import MODEL, stopwhen_server

HERE = Path(__file__).parent
TEMPLATE = HERE / "template.jinja"

MODULES = ("stopwhen", "stopwhen.integrations.transformers", "stopwhen.integrations.vllm")
PROTOCOLS = {
    f"__{name}__"
    for name in (
        *("iter", "next", "aiter", "anext", "enter", "exit", "aenter", "aexit"),
        *("or", "ror", "and", "rand", "call"),
    )
}

COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
QUESTION = [{"role": "user", "content": "Is it raining?"}]
SCORED = {"logprobs": True, "top_logprobs": 1, "return_token_ids": True, "temperature": 0}
STOPPED = {
    "stop_when": {"type": "regex", "pattern": r"(?P<number>\d+),", "name": "first"},
    "max_tokens": 8,
    **SCORED,
}
THINKING = {"thinking_budget": 2, "max_tokens": 12, **SCORED}
ARGUMENTS = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
CALLING = {
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": ARGUMENTS}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "thinking_budget": 0,
    "temperature": 0,
}


def python():
    for name in MODULES:
        module = importlib.import_module(name)
        for export in module.__all__:
            subject, value = f"{name}.{export}", getattr(module, export)
            yield f"{subject}: exists"
            if inspect.isclass(value):
                yield from _class(subject, value)
            else:
                yield from _signature(subject, value)
    for subject, value in _returned_objects():
        yield from _members(subject, type(value))
        for name in getattr(value, "__dict__", ()):
            if not name.startswith("_"):
                yield f"{subject}: has {name}"


def _class(subject, kind):
    for base in kind.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in sw.__all__:
            yield f"{subject}: is a {base.__name__}"
    if inspect.isfunction(kind.__init__):
        yield from _signature(subject, kind.__init__)
    yield from _members(subject, kind)


def _members(subject, kind):
    for base in kind.__mro__:
        if base.__module__ != "builtins":
            for name in {*vars(base), *inspect.get_annotations(base)}:
                if not name.startswith("_") or name in PROTOCOLS:
                    yield f"{subject}: has {name}"
                    if name not in PROTOCOLS and inspect.isfunction(getattr(kind, name, None)):
                        yield from _signature(f"{subject}.{name}", getattr(kind, name))


def _signature(subject, function):
    yield f"{subject}: is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}"
    parameters = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for position, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{subject}: takes any number of arguments"
        elif each.kind is each.VAR_KEYWORD:
            yield from (f"{subject}: takes {name}=" for name in _keywords(function, each))
        else:
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{subject}: takes {each.name} in place {position}"
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"{subject}: takes {each.name}="
            if each.default is each.empty:
                yield f"{subject}: requires {each.name}"
            elif isinstance(each.default, str | int | float | tuple | None):
                yield f"{subject}: defaults {each.name} to {each.default!r}"


def _keywords(function, parameter):
    """The names that a `**parameter` stands for, if it is typed with a `TypedDict`."""
    hint = parameter.annotation
    if isinstance(hint, str):
        # Some of the names in it may be imported for type checkers only.
        ours = [vars(each) for name, each in [*sys.modules.items()] if name.startswith("stopwhen")]
        names = {name: value for each in ours for name, value in each.items()}
        hint = eval(hint, names | inspect.unwrap(function).__globals__)
    unpacked = filter(is_typeddict, typing.get_args(hint))
    return [name for each in unpacked for name in each.__optional_keys__]


def _returned_objects():
    """Objects whose classes are not exported, or whose attributes are set as they are made."""

    async def pieces():
        yield "a"

    async def stream():
        async with sw.AsyncLLM(MODEL, context=512, parallel=1) as llm:
            return await llm.complete(COUNTING, max_tokens=1, stream=True)

    yield "stopwhen.StopwhenError()", sw.StopwhenError("")
    yield "stopwhen.watch(iterable)", sw.watch(["a"], sw.text("a"))
    yield "stopwhen.watch(async iterable)", sw.watch(pieces(), sw.text("a"))
    yield "stopwhen.AsyncLLM.complete(stream=True)", asyncio.run(stream())
    with sw.LLM(MODEL, context=512, parallel=1, chat_template=TEMPLATE) as llm:
        yield "stopwhen.Choice.logprobs[]", llm.complete(COUNTING, **STOPPED).choices[0].logprobs[0]
        chunks = llm.chat(QUESTION, stream=True, **CALLING)
        yield "stopwhen.LLM.chat(stream=True)", chunks
        deltas = [delta for chunk in chunks for delta in chunk.tool_calls]
        yield "stopwhen.Chunk.tool_calls[]", deltas[0]


def records():
    """What `to_json` gives. A reply's is also what `run --json` prints and a batch run writes."""
    first, second = sw.text("a", keep=True, count=2, scope="all", name="n"), sw.regex("b")
    for rule in (
        *(sw.json_value(), sw.code_block("c"), sw.loop(action="recover"), sw.expr("tokens > 1")),
        *(first | second, first & second, first.then(second)),
    ):
        yield from _fields(f"rule {rule.type} to_json()", rule.to_json())
    with sw.LLM(MODEL, context=512, parallel=2, chat_template=TEMPLATE) as llm:
        for reply in (
            llm.complete(COUNTING, n=2, **STOPPED),
            llm.chat(QUESTION, **THINKING),
            llm.chat(QUESTION, **CALLING),
        ):
            yield from _fields("stopwhen.Reply.to_json()", json.loads(json.dumps(reply.to_json())))


def command_line():
    entry_points = distribution("stopwhen").entry_points
    for entry in entry_points:
        entry.load()
        yield f"{entry.group}: has {entry.name}"
    with (
        mock.patch.object(typer.Typer, "__call__", autospec=True) as start,
        mock.patch.object(sys, "argv", ["stopwhen", "run"]),
    ):
        next(iter(entry_points.select(group="console_scripts", name="stopwhen"))).load()()
    yield from _command("stopwhen", typer.main.get_command(start.call_args.args[0]))


def _command(subject, command):
    yield f"{subject}: exists"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            spellings, form = [f"argument {arguments.index(each)}"], "a value"
        else:
            spellings = [*each.opts, *each.secondary_opts]
            form = "no value" if each.is_flag else "a value"
        usage, _ = each.get_help_record(typer.Context(command)) or ("", "")
        choices = re.findall(r"[\w-]+(?=\|)|(?<=\|)[\w-]+", usage)
        for spelling in spellings:
            yield f"{subject}: takes {spelling} with {form}"
            if each.required:
                yield f"{subject}: requires {spelling}"
            if each.multiple:
                yield f"{subject}: takes {spelling} repeatedly"
            if each.envvar:
                yield f"{subject}: takes {spelling} from {each.envvar}"
            if each.default:
                default = getattr(each.default, "value", each.default)
                yield f"{subject}: defaults {spelling} to {default}"
            for choice in choices:
                yield f"{subject}: takes {spelling} {choice}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{subject} {name}", inner)


def http():
    with (
        stopwhen_server("--chat-template", str(TEMPLATE), parallel=2, context=512) as server,
        httpx.Client(base_url=server.url, timeout=300) as client,
    ):
        for path, body in _requests():
            yield from _exchange(client, path, body)
        for name, value in json.loads((HERE / "other_servers_fields.json").read_text()).items():
            body = {"messages": QUESTION, "max_tokens": 1, name: value}
            if client.post("/v1/chat/completions", json=body).is_success:
                yield f"POST /v1/chat/completions: accepts {name} of {json.dumps(value)}"
        yield from _documented(client.get("/openapi.json").json())
        for family in text_string_to_metric_families(client.get("/metrics").text):
            if family.name.startswith("stopwhen") and not family.name.endswith("_created"):
                yield f"metric {family.name}: is a {family.type}"
                for sample in family.samples:
                    yield from (f"metric {family.name}: has label {key}" for key in sample.labels)


def _requests():
    for stream in (False, True):
        plain = {"stream": stream}
        counted = plain | ({"stream_options": {"include_usage": True}} if stream else {})
        stopped = STOPPED | {"stop_when": {"type": "regex", "pattern": r"(\w)", "name": "first"}}
        for params in (THINKING | stopped, CALLING):
            yield "/v1/chat/completions", {"messages": QUESTION, **params, **counted}
        yield "/v1/completions", {"prompt": COUNTING, **STOPPED, **counted}
        yield "/completion", {"prompt": COUNTING, **STOPPED, **plain}
    yield "/chat/completions", {"messages": QUESTION, "max_tokens": 1}
    yield "/completions", {"prompt": COUNTING, "max_tokens": 1}
    yield "/v1/completions", {"prompt": "1, " * 512}
    yield "/tokenize", {"content": "a"}
    yield "/tokenize", {"content": "a", "with_pieces": True}
    yield "/detokenize", {"tokens": [100]}
    yield "/apply-template", {"messages": QUESTION}
    for path in ("/", "/docs", "/health", "/v1/models"):
        yield path, None


def _exchange(client, path, body):
    response = client.get(path) if body is None else client.post(path, json=body)
    kind = response.headers["content-type"].partition(";")[0]
    subject = f"{response.request.method} {path} {response.status_code} {kind}"
    yield f"{subject}: exists"
    if kind == "application/json":
        yield from _fields(subject, response.json())
    for line in response.text.splitlines() if kind == "text/event-stream" else ():
        if line == "data: [DONE]":
            yield f"{subject}: ends with [DONE]"
        elif line.startswith("data: "):
            yield from _fields(subject, json.loads(line.removeprefix("data: ")))


def _fields(subject, value, path=""):
    if isinstance(value, dict):
        # The keys of a raw completion's `top_logprobs` are the model's tokens.
        for key, inner in () if path.endswith(".logprobs.top_logprobs[]") else value.items():
            yield f"{subject}: has {path}.{key}"
            yield from _fields(subject, inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(subject, inner, f"{path}[]")
    elif value is not None:
        kind = {str: "string", bool: "boolean"}.get(type(value), "number")
        yield f"{subject}: has a {kind} at {path}"


def _documented(openapi):
    """The routes, their parameters and the JSON forms of rules."""

    def resolve(schema):
        name = schema.get("$ref", "").rpartition("/")[2]
        return openapi["components"]["schemas"].get(name, schema)

    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            subject = f"{method.upper()} {path}"
            yield f"{subject}: exists"
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from _object(subject, resolve(content["schema"]))
    for form in openapi["components"]["schemas"]["Rule"]["oneOf"]:
        if "properties" in form:
            yield from _object(f"rule {form['properties']['type']['const']}", form)


def _object(subject, schema):
    yield from (f"{subject}: requires {name}" for name in schema.get("required", ()))
    for name, field in schema["properties"].items():
        yield f"{subject}: takes {name}"
        for form in field.get("anyOf", [field]):
            kinds = form.get("type", [])
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                yield f"{subject}: takes {name} as {kind}"
            for value in form.get("enum", ()):
                yield f"{subject}: takes {name} of {json.dumps(value)}"
            for key in form.get("properties", ()):
                yield f"{subject}: takes {name}.{key}"


AREAS = {area.__name__: area for area in (python, records, command_line, http)}


def released(area):
    return set((HERE / "released" / f"{area}.txt").read_text().splitlines())


def broken(before, now):
    """The claims that no longer hold, and the new demands of subjects that were there before."""
    subjects = {fact.partition(": ")[0] for fact in before}
    lost = {f"lost {fact}" for fact in before - now if ": requires " not in fact}
    demands = {fact for fact in now - before if fact.partition(": requires ")[0] in subjects}
    return sorted(lost | {f"new {fact}" for fact in demands})


if __name__ == "__main__":
    for name, area in AREAS.items():
        before, now = released(name), set(area())
        if faults := broken(before, now):
            sys.exit("\n".join(faults))
        (HERE / "released" / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(now)))

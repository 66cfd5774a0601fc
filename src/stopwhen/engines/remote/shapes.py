"""Checks that a server kept to a reply's schema, which some take as advice, or ignore."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from typing import Any

from stopwhen.engines.protocol import Conversation, Request, Step
from stopwhen.engines.remote.faults import Faults
from stopwhen.engines.remote.thinking import split_thinking
from stopwhen.formats import CallDelta
from stopwhen.grammar import JsonSchema
from stopwhen.grammar.checking import breach
from stopwhen.threads import in_thread


def has_schema(request: Request) -> bool:
    return isinstance(request.grammar, JsonSchema) or bool(_strict_tools(request))


async def checked(
    steps: AsyncIterator[Step], request: Request, faults: Faults
) -> AsyncGenerator[Step]:
    """The same steps, with an error for the last if the finished reply breaks its schema."""
    texts: list[str] = []
    calls: list[CallDelta] = []
    is_exempt = bool(request.params.get("stop_token_ids"))
    async for step in steps:
        texts.append(step.text)
        calls += step.calls
        is_exempt |= bool(step.extras and "content" in step.extras.names)  # The model refuses.
        is_finished = step.finish in ("stop", "tool_calls") and not is_exempt
        if is_finished and (fault := await in_thread(_fault, request, texts, calls)):
            raise faults.broken(fault, code="schema_not_enforced")
        yield step


def _fault(request: Request, texts: Sequence[str], calls: Sequence[CallDelta]) -> str | None:
    """What is wrong, in words that quote nothing of a reply that the rules may still cut."""
    if isinstance(request.grammar, JsonSchema) and not calls:
        answer = request.prefix[request.grammar_from :] + "".join(texts)
        if isinstance(request.prompt, Conversation):
            answer = split_thinking(answer)[1]
        if breach(request.grammar, answer):
            return f"did not enforce {request.grammar.param}: its reply does not fit the schema"
    by_call, strict = defaultdict(list), _strict_tools(request)
    for delta in calls:
        by_call[delta.index].append(delta)
    for deltas in by_call.values():
        name = "".join(delta.name or "" for delta in deltas)
        arguments = "".join(delta.arguments for delta in deltas) or "{}"
        if name in strict and breach(JsonSchema(strict[name], param="tools"), arguments):
            return f"did not enforce a strict tool: its call does not fit the schema of {name}"
    return None


def _strict_tools(request: Request) -> dict[str, Mapping[str, Any]]:
    strict: dict[str, Any] = {}
    for tool in request.params.get("tools", ()):
        match tool:
            case {"function": {"strict": True, "name": str(name), "parameters": {**schema}}}:
                strict[name] = schema
    return strict

"""The tools of a request, and which of them may be called."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import branches, parameters
from stopwhen.grammar import JsonSchema
from stopwhen.params import Params

_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class Tools:
    """What may be called.

    Attributes:
        offered: The definitions that the model is shown.
        callable: The schema of the arguments of each function that it may call.
        strict: The functions whose schema must be enforced in full.
    """

    offered: Sequence[Mapping[str, Any]]
    callable: Mapping[str, JsonSchema]
    required: bool
    parallel: bool
    strict: frozenset[str]

    def listings(self) -> Iterator[list[dict[str, Any]]]:
        """The definitions for a template; then in outline, for one that fails on their schemas."""
        usual = {"description": "", "parameters": _NO_ARGUMENTS}  # Templates assume both.
        filled = []
        for tool in self.offered:
            missing = {name: usual[name] for name in usual if not tool["function"].get(name)}
            filled.append({**tool, "function": {**tool["function"], **missing}})
        yield filled
        yield [{**tool, "function": _in_outline(tool["function"])} for tool in filled]


def _in_outline(function: dict[str, Any]) -> dict[str, Any]:
    """A definition with one plain type for each parameter."""
    root = function["parameters"]
    named, required, _ = parameters(root)
    properties = {key: _outline(each, root) for key, each in named.items()}
    outline = {"type": "object", "properties": properties, "required": required}
    return {**function, "parameters": outline}


def _outline(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    kinds = (each["type"] for each in branches(schema, root) if each["type"] != "null")
    own = schema if isinstance(schema, dict) else {}
    outline = {"type": next(kinds, "string"), "description": own.get("description", "")}
    if inner := {"array": "items", "object": "additionalProperties"}.get(outline["type"]):
        outline[inner] = {}
    return {**outline, "enum": own["enum"]} if "enum" in own else outline


def tools_of(params: Params) -> Tools | None:
    """Check `tools` and `tool_choice`. None means that nothing may be called."""
    offered, choice = params.get("tools", ()), params.get("tool_choice", "auto")
    schemas: dict[str, JsonSchema] = {}
    for index, tool in enumerate(offered):
        where = f"tools[{index}].function"
        match tool:
            case {"type": "function", "function": {"name": str(name)} as function}:
                if not _NAME.fullmatch(name) or name in schemas:
                    fault = "must be unique, and 1 to 128 letters, digits and _ - . : /"
                    raise RequestError(fault, param=f"{where}.name")
                schemas[name] = _arguments(function.get("parameters"), f"{where}.parameters")
            case _:
                fault = 'must be {"type": "function", "function": {"name": ...}}'
                raise RequestError(fault, param=f"tools[{index}]")

    strict = frozenset(
        each["function"]["name"] for each in offered if each["function"].get("strict")
    )
    parallel = params.get("parallel_tool_calls", True)
    match choice:
        case "none" | "auto" if choice == "none" or not schemas:
            return None
        case "auto" | "required" if schemas:
            return Tools(offered, schemas, choice == "required", parallel, strict)
        case {"type": "function", "function": {"name": str(name)}} if name in schemas:
            return Tools(
                offered, {name: schemas[name]}, required=True, parallel=False, strict=strict
            )
    raise RequestError("must call for a function that is in tools", param="tool_choice")


def _arguments(schema: object, param: str) -> JsonSchema:
    if not schema:
        return JsonSchema(_NO_ARGUMENTS, param=param)
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise RequestError("must be the JSON Schema of an object", param=param)
    # A function takes the parameters that it lists, so unless it says otherwise there are no more.
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return JsonSchema({"type": "object", **closed, **schema}, param=param)

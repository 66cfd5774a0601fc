"""A flag for every request parameter, made from the parameter model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from stopwhen.cli.options import Command, with_flags
from stopwhen.cli.printable import Lines
from stopwhen.cli.records import FileError, open_text
from stopwhen.errors import RequestError
from stopwhen.params.catalogue import schemas
from stopwhen.params.spellings import ALIASES, GUIDED

#: These are declared by hand, or mean nothing outside HTTP.
_LEFT_OUT = ("model", "stop_when", "return_token_ids")
_ON_BY_DEFAULT = (
    "cache_prompt",
    "parallel_tool_calls",
    "continue_final_message",
    "add_generation_prompt",
)
#: Texts that, like any JSON, can be given as @FILE.
_FROM_FILE = ("grammar", "guided_grammar", "guided_json")
#: `--vote` takes no value, so each of its options is a flag, which also turns it on.
_VOTE_OPTIONS = {
    "lead": "Vote until one answer is this far ahead; with null, until it cannot be caught.",
    "width": "Vote with this many samples under way at once, to answer sooner.",
}
_SCALARS: dict[str, type] = {"integer": int, "number": float, "boolean": bool, "string": str}


def with_parameter_flags(command: Command) -> Command:
    """Give a command a flag for each request parameter, gathered into its `flags`."""
    return with_flags(command, "flags", dict(_flags()))


def parameters_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The request parameters that some flags spell, with their JSON and files read."""
    params = {name: _convert(name, value) for name, value in flags.items()}
    vote = {key: params.pop(f"vote_{key}") for key in _VOTE_OPTIONS if f"vote_{key}" in params}
    return params | {"vote": vote} if vote else params


def text_of(reference: str, flag: str) -> str:
    """The text of the file that a flag names as @FILE."""
    try:
        with open_text(Path(reference[1:]), Lines(stderr=True).say) as file:
            return file.read()
    except FileError as error:
        raise RequestError(f"{reference[1:]}: {error}", param=flag) from None


def _flags() -> Iterator[tuple[str, tuple[Any, Any]]]:
    for name, schema in schemas().items():
        if name not in _LEFT_OUT:
            yield _flag(name, _kind(name), schema["description"])
        if name == "vote":
            yield from (_flag(f"vote_{key}", object, each) for key, each in _VOTE_OPTIONS.items())
    for alias, name in ALIASES.items():
        if name not in _LEFT_OUT:
            yield _flag(alias, _kind(name), None)
    for alias in GUIDED:
        yield _flag(alias, list[str] if alias == "guided_choice" else str, None)


def _flag(name: str, kind: Any, meaning: str | None) -> tuple[str, tuple[Any, Any]]:
    spelling = "--" + name.replace("_", "-")
    option = typer.Option(
        f"{spelling}/--no-{spelling[2:]}" if kind is bool and name in _ON_BY_DEFAULT else spelling,
        help=meaning and meaning.replace("`", ""),
        hidden=meaning is None,
        metavar=("N" if name.startswith("vote_") else "JSON") if kind is object else None,
        show_default=False,
    )
    return name, (str if kind is object else kind, option)


def _kind(name: str) -> Any:
    """The type of a flag's value. A list is a flag that is repeated, and `object` is JSON."""
    schema = schemas().get(name, {"type": "string"})
    if name == "vote":
        return bool
    if name.removeprefix("vote_") in _VOTE_OPTIONS:
        return object
    if name == "logprobs":
        return int
    if name in ("samplers", "tool_choice"):
        return str
    if item := _SCALARS.get(schema.get("items", {}).get("type", "")):
        return list[item]  # type: ignore[valid-type]
    return _SCALARS.get(schema.get("type", ""), object)


def _convert(name: str, value: Any) -> Any:
    flag = "--" + name.replace("_", "-")
    if name == "samplers" and (value == "temp" or value.strip("edskypmxta")):
        return value.replace(";", ",").split(",")
    if name == "tool_choice" and value not in ("auto", "none", "required"):
        return {"type": "function", "function": {"name": value}}
    is_json = _kind(name) is object
    if (is_json or name in _FROM_FILE) and value.startswith("@"):
        value = text_of(value, flag)
    try:
        return json.loads(value) if is_json else value
    except (ValueError, RecursionError) as error:
        raise RequestError(f"is not valid JSON: {error}", param=flag) from None

"""The options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stopwhen.errors import RequestError
from stopwhen.rules import Rule, rule
from stopwhen.rules.registry import RULE_TYPES

if TYPE_CHECKING:
    from stopwhen.params import Functions


def option(name: str, meaning: str, **more: Any) -> Any:
    """Declare `--name`, which can also be set as `STOPWHEN_NAME`."""
    variable = "STOPWHEN_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=meaning, envvar=variable, show_envvar=False, **more)


MODEL_HELP = "A hub repo (repo:Q4_K_M picks a file), a folder or a .gguf; or a remote model's name."

Model = Annotated[str | None, option("model", MODEL_HELP)]
Engine = Annotated[
    str | None,
    option("engine", "llama.cpp (the default), transformers, or an http(s):// or triton:// URL."),
]
FunctionsFile = Annotated[
    str | None,
    option("functions", "Python code with @stop_function functions.", metavar="FILE_OR_MODULE"),
]
StopWhen = Annotated[
    list[str] | None,
    typer.Option(metavar="RULE", help="A rule as JSON, or a bare type such as loop. Repeatable."),
]

#: The type and the flag of each key of `EngineOptions`.
_ENGINE_OPTIONS = {
    "parallel": (int, option("parallel", "Requests to run at once.", min=1)),
    "context": (int, option("context", "Tokens for each request.", min=1)),
    # The local engines read STOPWHEN_THREADS themselves, so it does not trouble a remote one.
    "threads": (int, typer.Option(help="CPU threads for the model.", min=1)),
    "gpu_layers": (
        int,
        option("gpu-layers", "Layers on the GPU, or -1 for all. By default, as many as fit."),
    ),
    "chat_template": (Path, option("chat-template", "A Jinja file, for the model's own.")),
    "tokenizer": (str, option("tokenizer", "The tokenizer's repo or folder, for Triton.")),
    "dialect": (str, option("dialect", "The kind of remote server, if not detected.")),
    "engine_key": (str, option("engine-key", "The remote server's API key.")),
    "engine_timeout": (
        float,
        option("engine-timeout", "Seconds for which a remote server may stay silent."),
    ),
}

Command = Callable[..., None]


def with_flags(command: Command, name: str, flags: Mapping[str, tuple[Any, Any]]) -> Command:
    """Replace a command's parameter `name` by flags. It is passed those that were given."""
    signature = inspect.signature(command)
    parameters = [each for each in signature.parameters.values() if each.name != name]
    for key, (kind, declaration) in flags.items():
        hint = Annotated[kind | None, declaration]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        )

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {key: value for key in flags if (value := arguments.pop(key)) not in (None, [])}
        command(**arguments, **{name: given})

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def with_engine_flags(command: Command) -> Command:
    """Give a command a flag for each engine option, gathered into its `engine_options`."""
    return with_flags(command, "engine_options", _ENGINE_OPTIONS)


def rule_json(text: str) -> Any:
    """Read `--stop-when`, which is JSON or a bare rule type."""
    if text.strip() in RULE_TYPES:
        return {"type": text.strip()}
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise RequestError(f"is not valid JSON: {error}", param="--stop-when") from None
        raise RequestError(
            f'{text!r} is neither JSON, such as {{"type": "text", "text": "END"}}, nor a bare '
            "type: loop, json or code_block",
            param="--stop-when",
        ) from None


def parse_rule(text: str, functions: "Functions | None" = None) -> Rule:
    return rule(rule_json(text), functions=functions or {})

"""The options that several commands share."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from stopwhen.rules import Rule, notation, rule

if TYPE_CHECKING:
    from stopwhen.params import Functions


def option(name: str, meaning: str, *, negatable: bool = False, **more: Any) -> Any:
    """Declare `--name`, and `--no-name` if negatable. It can also be set as `STOPWHEN_NAME`."""
    flags = f"--{name}/--no-{name}" if negatable else f"--{name}"
    variable = "STOPWHEN_" + name.upper().replace("-", "_")
    return typer.Option(flags, help=meaning, envvar=variable, show_envvar=False, **more)


def repeatable(name: str, meaning: str, **more: Any) -> Any:
    """Declare an option that may be repeated, and whose variable is one value, spaces and all."""

    def unsplit(context: typer.Context, param: typer.CallbackParam, values: Any) -> Any:
        source = context.get_parameter_source(str(param.name))
        whole = os.environ.get(str(param.envvar))
        is_given = getattr(source, "name", "") == "COMMANDLINE"
        return values if is_given else [whole] if whole else []

    return option(name, f"{meaning} Repeatable.", callback=unsplit, **more)


class WarnsOfRepeats(TyperCommand):
    """A command that says so when a flag that takes one value is given several."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for flag in dict.fromkeys(given):
            single = not (flag.multiple or getattr(flag, "is_flag", False))
            if single and given.count(flag) > 1 and not ctx.resilient_parsing:
                name, last = flag.opts[0], str(values[flag.name])
                last = _without_secrets(last) if name == "--engine" else last
                shown = "" if name.endswith(("-key", "-header")) else f", {last!r}"
                print(f"warning: {name} takes one value; using the last{shown}", file=sys.stderr)
        return super().parse_args(ctx, args)


def _without_secrets(address: str) -> str:
    """Leave out the password, and the query, which may hold a key."""
    scheme, slashes, rest = address.partition("://") if "://" in address else ("", "", address)
    return scheme + slashes + rest.rpartition("@")[2].partition("?")[0]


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
    "context": (int, option("context", "The context length for each request, in tokens.", min=1)),
    # The local engines read STOPWHEN_THREADS themselves, so it does not trouble a remote one.
    "threads": (int, typer.Option(help="CPU threads for the model.", min=1)),
    "gpu_layers": (
        int,
        option("gpu-layers", "Layers on the GPU, or -1 for all. By default, as many as fit."),
    ),
    "mmap": (
        bool,
        option(
            "mmap",
            "Map the weights from their file, or read them into memory. Mapped by default.",
            negatable=True,
        ),
    ),
    "speculation": (
        bool,
        option(
            "speculation",
            "Guess tokens from the prompt, and check several in one pass. On by default.",
            negatable=True,
        ),
    ),
    "chat_template": (Path, option("chat-template", "A Jinja file, in place of the model's own.")),
    "tokenizer": (str, option("tokenizer", "The tokenizer's repo or folder, for Triton.")),
    "dialect": (str, option("dialect", "The kind of remote server, if not detected.")),
    "engine_key": (str, option("engine-key", "The remote server's API key.")),
    "engine_timeout": (
        float,
        option("engine-timeout", "Seconds for which a remote server may stay silent."),
    ),
    "opens_thinking": (
        bool,
        option("opens-thinking", "The remote server's replies begin inside the thinking."),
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
    return notation.rule_json(text, "--stop-when")


def parse_rule(text: str, functions: "Functions | None" = None) -> Rule:
    return rule(rule_json(text), functions=functions or {})

"""`stopwhen serve`."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stopwhen.cli import options
from stopwhen.cli.options import option, repeatable
from stopwhen.errors import RequestError
from stopwhen.rules import Rule, load_functions, rule
from stopwhen.rules.notation import rule_json
from stopwhen.server.limits import MAX_QUEUE

if TYPE_CHECKING:
    from stopwhen.engines import Engine, EngineOptions
    from stopwhen.params import Functions
    from stopwhen.server.service import Settings


class UnknownParams(str, Enum):
    refuse = "refuse"
    ignore = "ignore"
    forward = "forward"


class LogLevel(str, Enum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


@options.with_engine_flags
def serve(
    model: Annotated[
        str | None,
        typer.Argument(help=options.MODEL_HELP, envvar="STOPWHEN_MODEL", show_envvar=False),
    ] = None,
    host: Annotated[str, option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("port", "0 takes any free port.", min=0, max=65535)] = 8080,
    api_key: Annotated[
        list[str] | None, repeatable("api-key", "A key that lets a client in.", metavar="KEY")
    ] = None,
    stop_when: Annotated[
        str | None,
        option(
            "stop-when",
            "The default rule, as JSON or a bare type such as loop.",
            metavar="RULE",
        ),
    ] = None,
    always: Annotated[
        list[str] | None,
        repeatable("always", "A rule that no request can remove or read.", metavar="RULE"),
    ] = None,
    max_tokens_cap: Annotated[
        int | None, option("max-tokens-cap", "The most tokens in any reply.", min=1)
    ] = None,
    functions: options.FunctionsFile = None,
    unknown_params: Annotated[
        UnknownParams, option("unknown-params", "What to do with a parameter that is not known.")
    ] = UnknownParams.refuse,
    cors: Annotated[
        list[str] | None,
        option("cors", "An origin whose pages may call the server.", metavar="ORIGIN"),
    ] = None,
    max_queue: Annotated[
        int, option("max-queue", "The most choices running or waiting; more get a 429.", min=1)
    ] = MAX_QUEUE,
    workers: Annotated[
        int, option("workers", "Processes that serve, in front of a remote engine.", min=1)
    ] = 1,
    log_level: Annotated[
        LogLevel, option("log-level", "The lowest level that is logged.", case_sensitive=False)
    ] = LogLevel.info,
    engine: options.Engine = None,
    *,
    engine_options: "EngineOptions",
) -> None:
    """Serve OpenAI's and Anthropic's APIs.

    It runs a model, or with --engine URL, stands in front of another server. Each option can also
    be set as STOPWHEN_<NAME>.
    """
    from stopwhen.engines import open_engine
    from stopwhen.server import listening, log

    log.configure(log_level.value)
    if unknown_params is UnknownParams.forward and not (engine or "").startswith("http"):
        raise RequestError("forward needs --engine http(s)://...", param="--unknown-params")
    if workers > 1 and "://" not in (engine or ""):
        fault = "needs --engine http(s)://... or triton://..., or each would load the model"
        raise RequestError(f"{fault}; use --parallel to run more requests", param="--workers")
    read_settings = partial(
        _settings,
        functions,
        stop_when,
        always,
        api_keys=[key for given in api_key or () for key in _keys(given)],
        max_tokens_cap=max_tokens_cap,
        unknown_params=unknown_params.value,
        cors=cors or (),
        max_queue=max_queue,
    )
    connect, settings = partial(open_engine, model, engine, engine_options), read_settings()
    with listening.bind(host, port) as claimed:
        if workers == 1:
            listening.serve(connect(), settings, claimed)
        else:
            from stopwhen.server.workers import serve as serve_on_workers

            setup = partial(_set_up_worker, log_level.value, connect, read_settings)
            serve_on_workers(setup, workers, claimed)


def _settings(
    functions: str | None, stop_when: str | None, always: list[str] | None, **plain: Any
) -> "Settings":
    from stopwhen.server.service import Settings

    named = load_functions(functions) if functions else {}
    return Settings(
        functions=named,
        stop_when=options.parse_rule(stop_when, named) if stop_when else None,
        always=_always(always, named) if always else None,
        **plain,
    )


def _set_up_worker(
    log_level: str, connect: Callable[[], "Engine"], read_settings: Callable[[], "Settings"]
) -> tuple["Engine", "Settings"]:
    """Functions cannot be sent to another process, so each worker loads them for itself."""
    from stopwhen.server import log

    log.configure(log_level)
    return connect(), read_settings()


def _keys(given: str) -> list[str]:
    """One key to a line. A key may hold a space or a comma, but no header holds a line break."""
    if not given.strip():
        raise RequestError("is empty, which would leave the server open", param="--api-key")
    return [line.strip() for line in given.split("\n") if line.strip()]


def _always(given: list[str], functions: "Functions") -> Rule:
    forms = [rule_json(each, "--always") for each in given]
    try:
        return rule(forms if len(forms) > 1 else forms[0], functions=functions)
    except RequestError as error:
        error.param = "--always" + (error.param or "").removeprefix("stop_when")
        raise

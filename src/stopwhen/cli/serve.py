"""`stopwhen serve`."""

import logging
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from stopwhen.cli import options
from stopwhen.cli.options import option
from stopwhen.errors import RequestError
from stopwhen.rules import load_functions
from stopwhen.server.limits import MAX_QUEUE

if TYPE_CHECKING:
    from stopwhen.engines import EngineOptions


class UnknownParams(str, Enum):
    refuse = "refuse"
    ignore = "ignore"


@options.with_engine_flags
def serve(
    model: Annotated[
        str | None,
        typer.Argument(help=options.MODEL_HELP, envvar="STOPWHEN_MODEL", show_envvar=False),
    ] = None,
    host: Annotated[str, option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("port", "0 takes any free port.", min=0, max=65535)] = 8080,
    api_key: Annotated[str | None, option("api-key", "The key that clients must send.")] = None,
    stop_when: Annotated[
        str | None,
        option(
            "stop-when",
            "The rule for requests that give none: JSON, or a bare type.",
            metavar="RULE",
        ),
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
        int, option("max-queue", "Choices in hand, running or waiting, before a 429.", min=1)
    ] = MAX_QUEUE,
    engine: options.Engine = None,
    *,
    engine_options: "EngineOptions",
) -> None:
    """Serve a model to OpenAI clients. Each option can also be set as STOPWHEN_<NAME>."""
    from stopwhen.engines import open_engine
    from stopwhen.server import listening
    from stopwhen.server.service import Settings

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("stopwhen").setLevel(logging.INFO)
    if api_key is not None and not api_key.strip():
        raise RequestError("is empty, which would leave the server open", param="--api-key")
    named = load_functions(functions) if functions else {}
    settings = Settings(
        api_key=api_key and api_key.strip(),
        functions=named,
        stop_when=options.parse_rule(stop_when, named) if stop_when else None,
        ignore_unknown_params=unknown_params is UnknownParams.ignore,
        cors=cors or (),
        max_queue=max_queue,
    )
    with listening.bind(host, port) as claimed:
        listening.serve(open_engine(model, engine, engine_options), settings, claimed)

"""`stopwhen triton`: put stopwhen inside a Triton server."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Put stopwhen inside a Triton server.", no_args_is_help=True)


@app.command()
def install(
    model_repository: Annotated[
        Path, typer.Argument(help="The folder that holds tensorrt_llm.", show_default=False)
    ],
    stop_when: Annotated[
        str,
        typer.Option(
            metavar="RULE", help="The rule for requests that give none: JSON, or a type like loop."
        ),
    ] = "",
    functions: Annotated[
        str,
        typer.Option(
            metavar="FILE_OR_MODULE",
            help="The @stop_functions that rules may name. A file is copied into the model.",
        ),
    ] = "",
    tokenizer: Annotated[
        str,
        typer.Option(
            metavar="FOLDER",
            help="The tokenizer as the server sees it, in place of the configs' tokenizer_dir.",
        ),
    ] = "",
    core: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The model that generates, if there are several."),
    ] = None,
    instances: Annotated[
        int, typer.Option(min=1, help="How many requests it serves at once, each in a process.")
    ] = 32,
    name: Annotated[str, typer.Option(help="What to call the new model.")] = "stopwhen",
) -> None:
    """Add a model that stops on rules to a model repository.

    It takes the requests of ensemble and tensorrt_llm_bls. It goes in a new folder beside the other
    models, and nothing else is changed.
    """
    from stopwhen.cli.printable import Lines
    from stopwhen.integrations.triton.install import install as add_model

    warnings = add_model(
        model_repository,
        name=name,
        stop_when=stop_when,
        functions=functions,
        tokenizer=tokenizer,
        core=core,
        instances=instances,
    )
    for warning in warnings:
        Lines(stderr=True).say(f"note: {warning}")
    Lines().say(
        f"Added {model_repository / name}. Install stopwhen in the server's Python "
        f"(pip's --no-deps is enough), restart Triton, and send requests to {name}."
    )

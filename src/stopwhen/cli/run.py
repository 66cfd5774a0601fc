"""`stopwhen run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stopwhen.cli import options
from stopwhen.rules import load_functions

if TYPE_CHECKING:
    from stopwhen.engines import EngineOptions


@options.with_engine_flags
def run(
    prompt: Annotated[
        str | None, typer.Argument(help="What to ask. - reads it from standard input.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, rather than chat.")
    ] = False,
    stop_when: options.StopWhen = None,
    functions: options.FunctionsFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole reply as JSON.")] = False,
    input: Annotated[
        Path | None, typer.Option(help="A file of prompts: JSONL, JSON, CSV, TSV or text.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="The JSONL file for their replies. A run resumes in it.")
    ] = None,
    model: options.Model = None,
    engine: options.Engine = None,
    *,
    engine_options: "EngineOptions",
    flags: dict[str, Any],
) -> None:
    """Answer a prompt, or a file of prompts.

    Every request parameter is a flag. Repeat one for a list; give @FILE for a grammar or JSON.
    """
    from stopwhen.cli.flags import parameters_from
    from stopwhen.engines.options import DEFAULT_PARALLEL, template_source
    from stopwhen.generation.async_llm import AsyncLLM
    from stopwhen.models import DEFAULT_MODEL

    if (prompt is None) == (input is None):
        raise typer.BadParameter("give either a prompt or --input")
    if (input is None) != (output is None):
        raise typer.BadParameter("--input and --output go together")
    params = parameters_from(flags)
    named = load_functions(functions) if functions else {}
    if rules := [options.rule_json(text) for text in stop_when or ()]:
        params["stop_when"] = rules if len(rules) > 1 else rules[0]
    remote = "://" in (engine or "")

    def open_llm() -> AsyncLLM:
        return AsyncLLM(model, engine=engine, **engine_options)

    if input and output:
        from stopwhen.cli.batch import run_batch

        settings = {
            "model": model if remote else model or DEFAULT_MODEL,
            "engine": engine,
            "context": engine_options.get("context"),
            "tokenizer": engine_options.get("tokenizer"),
            "chat_template": template_source(engine_options),
        }
        status = run_batch(
            input,
            output,
            open_llm=open_llm,
            settings={name: value for name, value in settings.items() if value},
            params=params,
            raw=raw,
            functions=named,
        )
        raise typer.Exit(status)

    from stopwhen.cli.single import answer

    if not remote:
        engine_options.setdefault("parallel", min(max(params.get("n", 1), 1), DEFAULT_PARALLEL))
    text = sys.stdin.read() if prompt == "-" else prompt or ""
    answer(text, open_llm, params, raw=raw, as_json=as_json, functions=named)

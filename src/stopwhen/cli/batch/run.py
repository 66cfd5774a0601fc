"""A batch run from start to finish."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import MofNCompleteColumn, Progress

from stopwhen.cli.batch import result_line
from stopwhen.cli.batch.ordered import map_in_order
from stopwhen.cli.batch.results import Results, locked
from stopwhen.cli.batch.rows import Defaults, Row, Rows
from stopwhen.cli.batch.tally import Tally
from stopwhen.cli.printable import Lines
from stopwhen.cli.records import FileError
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.params import Functions

if TYPE_CHECKING:
    from stopwhen.generation.async_llm import Answerer, AsyncLLM

_INTERRUPTED = 130


def run_batch(
    input: Path,
    output: Path,
    *,
    open_llm: Callable[[], AsyncLLM],
    settings: Mapping[str, object],
    params: Mapping[str, object],
    raw: bool,
    concurrency: int | None = None,
    functions: Functions | None = None,
) -> int:
    """Answer the rows of ``input`` that ``output`` has no reply for yet.

    Args:
        input: A file of prompts.
        output: The JSONL file of results.
        open_llm: Called once all is checked, if there is work to do.
        settings: What else the replies depend on, such as the model. They are copied into every
            line, and a resumed run has to have the same.
        params: Parameters for every row, as JSON values. These too have to stay the same.
        raw: Whether to complete the prompts, rather than chat.
        concurrency: How many rows to run at once, if not as many as suit the engine.
        functions: The stop functions that rules may name.

    Returns:
        The exit status: 0, or 1 if a row failed, or 130 after Ctrl-C.

    Raises:
        StopwhenError: A file or a parameter cannot be used, or the model cannot be loaded.
    """
    if concurrency is not None and concurrency < 1:
        raise RequestError("must be at least 1", param="concurrency")
    if input.exists() and output.exists() and input.samefile(output):
        raise FileError(f"{output} is the input; give the results a file of their own")
    defaults = Defaults(params, raw, functions)
    defaults.check({})
    screen = Lines(stderr=True)
    with closing(Rows(input, defaults, screen.say)) as rows:
        run = _Run(rows, defaults, result_line.describe(settings, defaults), Tally(), screen)
        try:
            with locked(output):
                results = run.resume(output)
                if run.tally.rows < len(rows):
                    # Loading blocks, so inside the event loop it would be deaf to Ctrl-C.
                    llm = open_llm()
                    width = concurrency or llm._rows_at_once(defaults.under({}))
                    asyncio.run(run.finish(results, llm, width))
        except KeyboardInterrupt:
            screen.say("Interrupted. The same command resumes the run.")
            return _INTERRUPTED
        except FileError as error:
            raise FileError(f"{output}: {error}") from None
        except OSError as error:
            raise StopwhenError(f"could not write the results to {output}: {error}") from error
    run.tally.show(screen, output)
    return int(run.tally.failed > 0)


@dataclass
class _Run:
    rows: Rows
    defaults: Defaults
    settings: Mapping[str, Any]
    tally: Tally
    screen: Lines
    _shared: Awaitable[Answerer] | None = None

    def resume(self, output: Path) -> Results:
        results = Results(output)
        results.resume(self.rows, self.settings, self.tally.add)
        if self.tally.rows:
            self.screen.say(f"Resuming: {self.tally.rows:,} of {len(self.rows):,} rows are done.")
        return results

    async def finish(self, results: Results, llm: AsyncLLM, concurrency: int) -> None:
        console = self.screen.console
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        progress = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        bar = progress.add_task("Rows", total=len(self.rows), completed=self.tally.rows)

        async def line_for(row: Row | bytes) -> bytes:
            if isinstance(row, bytes):
                return row
            outcome = await self._ask(llm, row)
            self.tally.add({"row": row.record.number, **outcome})
            failed = f", {self.tally.failed:,} failed" if self.tally.failed else ""
            progress.update(bar, advance=1, description=f"Rows{failed}")
            return result_line.encode(row.record, outcome, self.settings)

        async with llm:
            with results.writing() as write, progress:
                await map_in_order(line_for, results.outstanding(self.rows), write, concurrency)

    def _answerer(self, llm: AsyncLLM, overrides: Mapping[str, Any]) -> Awaitable[Answerer]:
        """The rows that bring no parameters share one rule and one grammar."""
        if self._shared and not overrides:
            return self._shared
        params = self.defaults.under(overrides)
        prepared = asyncio.ensure_future(llm._prepare(params, chat=not self.defaults.raw))
        self._shared = self._shared if overrides else prepared
        return prepared

    async def _ask(self, llm: AsyncLLM, row: Row) -> dict[str, Any]:
        try:
            reply = await (await self._answerer(llm, row.params))(row.prompt)
        except StopwhenError as error:
            return result_line.failure(error)
        except Exception as error:  # Not even a bug of ours should cost the other rows their run.
            return result_line.failure(StopwhenError(f"{type(error).__name__}: {error}"))
        return reply.to_json()

"""A stand-in for `AsyncLLM`, so that a batch run can be repeated and killed hundreds of times.

`python -m tests.cli.echo_llm INPUT OUTPUT DELAY` is a run with it.
"""

import asyncio
import random
import sys
from collections import deque
from pathlib import Path

from stopwhen.cli.batch import run_batch
from stopwhen.errors import EngineError
from stopwhen.generation.replies import Choice, Reply, Usage


class EchoLLM:
    """Repeats each prompt after a random delay, and fails those that hold ``failing``."""

    def __init__(self, failing=None, delay=0.0):
        self.calls = []
        self.running = self.most_running = 0
        self._failing, self._delay, self._chance = failing, delay, random.Random(0)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def _batch(self, defaults):
        self._defaults = defaults
        return self

    async def answer(self, prompt, overrides):
        method = "chat" if self._defaults.chat else "complete"
        self.calls.append((method, prompt, self._defaults.under(overrides)))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self._chance.uniform(0, self._delay))
        self.running -= 1
        if self._failing and self._failing in prompt:
            error = EngineError("the engine went away", code="engine_gone", text="so far")
            return Reply([Choice(text=error.text)], Usage(), error)
        return Reply([Choice(text=str(prompt), finish_reason="stop")], Usage(1, 2))


def run(input, output, llm, **changes):
    options = {"settings": {"model": "echo"}, "params": {}, "raw": False, "concurrency": 4}
    return run_batch(input, output, open_llm=lambda: llm, **options | changes)


if __name__ == "__main__":
    input, output, delay = sys.argv[1:]
    llm = EchoLLM(delay=float(delay))
    llm.calls = deque(maxlen=0)  # The benchmark measures this process's memory.
    sys.exit(run(Path(input), Path(output), llm))

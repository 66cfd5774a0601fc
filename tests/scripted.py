"""An engine that says what a test tells it to."""

import asyncio
import contextlib

import stopwhen as sw
from stopwhen.engines.local.engine import SUPPORTS
from stopwhen.engines.protocol import Engine, PromptInfo, Step
from stopwhen.engines.template import CHATML, ChatTemplate
from stopwhen.transcript import Logprob


class ScriptedEngine(Engine):
    """Answers its n-th request with its n-th script, and any further ones with the last.

    A script is an iterable of tokens' texts, whole `Step`s, exceptions to raise and seconds to
    sleep. So a string is a script of one character a token.
    """

    name = "the script"
    model = "scripted"

    def __init__(self, *scripts, template=CHATML, supports=SUPPORTS):
        self.template = template and ChatTemplate(template)
        self.supports = supports
        self.scripts = scripts
        self.requests = []
        self.open = 0
        self.sent = 0

    @contextlib.asynccontextmanager
    async def generate(self, request):
        script = self.scripts[min(len(self.requests), len(self.scripts) - 1)]
        self.requests.append(request)
        if isinstance(script, Exception):
            raise script
        self.open += 1
        try:
            async with contextlib.aclosing(self._steps(script, request)) as steps:
                yield steps
        finally:
            self.open -= 1

    async def close(self):
        pass

    async def _steps(self, script, request):
        yield Step(prompt_info=PromptInfo(7))
        tokens = 0
        for item in script:
            await asyncio.sleep(item if isinstance(item, float) else 0)
            if isinstance(item, Exception):
                raise item
            if isinstance(item, float):
                continue
            step = item if isinstance(item, Step) else token(item, tokens, request)
            tokens += step.tokens
            self.sent += step.tokens
            yield step
            if tokens >= request.params.get("max_tokens", float("inf")):
                yield Step(finish="length")
                return
        yield Step(finish="stop")


def token(text, number, request):
    scored = request.alternatives is not None
    logprobs = [Logprob(text, text.encode(), -1.0, number)] if scored else []
    return Step(text, [number], logprobs, tokens=1)


@contextlib.contextmanager
def scripted(*scripts, **options):
    """Yield an `LLM` over a scripted engine, and that engine."""
    engine = ScriptedEngine(*scripts, **options)
    with sw.LLM(engine=engine) as llm:
        yield llm, engine


def cuts(text):
    """The text whole, a character at a time, and cut in two at every character."""
    return [[text], list(text), *([text[:at], text[at:]] for at in range(1, len(text)))]

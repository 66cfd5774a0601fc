"""One prompt at the terminal: the answer on standard output, and all else on standard error."""

from __future__ import annotations

import asyncio
import json
import re
import sys
import time
from collections import Counter
from collections.abc import AsyncIterable, Callable
from typing import TextIO

from stopwhen.cli.printable import Lines, printable, shortened
from stopwhen.cli.unfinished import unfinished_shape
from stopwhen.cli.wording import action_label, listed
from stopwhen.generation.async_llm import AsyncLLM
from stopwhen.generation.defaults import Defaults
from stopwhen.generation.replies import Choice, Chunk, Reply, Usage, Vote, join
from stopwhen.params import Params, alternatives_wanted

_LONGEST_MATCH_SHOWN = 60
_ANSWERS_SHOWN = 5


def answer(
    prompt: str, open_llm: Callable[[], AsyncLLM], defaults: Defaults, *, as_json: bool
) -> None:
    params = defaults.params
    defaults.check({})  # A slip is reported before the model is loaded.
    votes = "vote" in params
    # Plain text has no place for these.
    as_json |= (params.get("n", 1) > 1 and not votes) or alternatives_wanted(params) is not None

    async def ask() -> None:
        async with open_llm() as llm:
            generate, began = llm.chat if defaults.chat else llm.complete, time.monotonic()
            if as_json:
                print(json.dumps((await generate(prompt, **params)).to_json(), indent=2))
                return
            if votes:
                reply = await generate(prompt, **params)
                _show(reply.reasoning, sys.stderr)
                _show(reply.text, sys.stdout)
            else:
                reply = await _follow(await generate(prompt, stream=True, **params))
            seconds = time.monotonic() - began
            _conclude(reply, _ending(reply.choices[0], prompt, params), seconds)

    asyncio.run(ask())


async def _follow(stream: AsyncIterable[Chunk]) -> Reply:
    chunks = []
    async for chunk in stream:
        _show(chunk.reasoning, sys.stderr)
        _show(chunk.text, sys.stdout)
        chunks.append(chunk)
    return Reply(join(chunks), chunks[-1].usage or Usage())


def _show(text: str, stream: TextIO) -> None:
    if stream.isatty():  # A model can write escape sequences. A pipe gets them as they are.
        text = re.sub(r"[^\n\t]+", lambda found: printable(found[0]), text)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def _conclude(reply: Reply, ending: str, seconds: float) -> None:
    choice, screen = reply.choices[0], Lines(stderr=True)
    if choice.text and not choice.text.endswith("\n"):
        _show("\n", sys.stdout)
    for call in choice.tool_calls:
        _show(json.dumps(call.to_json()) + "\n", sys.stdout)
    notes = [ending, f"{reply.usage.completion_tokens} tokens in {seconds:.1f} s"]
    if choice.recoveries:
        notes.append(f"recoveries from a loop: {choice.recoveries}")
    actions = (each for each in choice.actions if not (choice.recoveries and each.rule == "loop"))
    if counts := Counter(action_label(each.to_json()) for each in actions):
        notes.append(f"actions: {listed(counts)}")
    if choice.thinking_closed:
        notes.append(f"thinking closed by {choice.thinking_closed}")
    screen.say(("; ".join(notes), "dim"))
    if reply.vote:
        screen.say((_tally(reply.vote, len(reply.choices)), "dim"))


def _ending(choice: Choice, prompt: str, params: Params) -> str:
    if not (stop := choice.stopped_by):
        is_cut = choice.finish_reason == "length"
        return "cut short by a limit on tokens, time or context" if is_cut else "ended by the model"
    text = choice.text.removeprefix(prompt) if params.get("echo") else choice.text
    shape = not choice.tool_calls and unfinished_shape(text, params)
    where = f", in the middle of the {shape}" if shape else ""
    match = shortened(stop.match, _LONGEST_MATCH_SHOWN)
    return f"stopped by {stop.name or stop.rule} on {match!r}{where}"


def _tally(vote: Vote, samples: int) -> str:
    if vote.answer is None:
        return f"vote of {samples} samples: none gave an answer"
    answers = [
        f"{count} for {shortened(each, _LONGEST_MATCH_SHOWN)!r}"
        for each, count in vote.counts.items()
    ]
    shown = ", ".join(answers[:_ANSWERS_SHOWN]) + ", ..." * (len(answers) > _ANSWERS_SHOWN)
    return f"vote of {samples} samples, {'settled' if vote.settled else 'not settled'}: {shown}"

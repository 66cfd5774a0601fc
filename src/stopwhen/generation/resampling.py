"""A retry on an engine whose logits are out of reach."""

from __future__ import annotations

import contextlib
import re
import string
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from stopwhen.engines.detour import Detour
from stopwhen.engines.protocol import Engine, Request, Step
from stopwhen.errors import RequestError
from stopwhen.grammar import begins
from stopwhen.threads import in_thread
from stopwhen.transcript import Logprob

#: The alternatives to ask for. It is as many as vLLM and OpenAI give by default.
_ALTERNATIVES = 20
#: The paths that get a `logit_bias`, the bytes of each, and the least that OpenAI's API takes.
_BIASED, _BIASED_BYTES, _LEAST_BIAS = 16, 64, -100.0
#: The temperature as a last resort: at first and at most, and what a failure adds.
_WARM, _HOT, _HEATING = 0.8, 2.0, 0.3
#: The logprob that is taken for a character which is in no alternative.
_UNLIKELY = -50.0
_CHARACTERS = string.digits + string.ascii_letters + string.punctuation + " "
#: The first places in a token at which each of those is tried.
_FORKS = 4

#: A control token, or half a character.
_NO_TEXT = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]|.*\ufffd.*|", re.DOTALL)


class Resampler:
    """Reads one request's steps until the reply has left the paths that are ruled out.

    Where a token keeps to one, it is weighed against the engine's alternatives, with the penalty
    that an embedded engine would apply, and the best takes its place. Where there are none, or they
    have not helped, the path's own tokens get a `logit_bias`; or failing that, the temperature is
    raised. In each case the request then has to end, and the next goes on as the client asked.

    Args:
        scores: Whether to ask for alternatives.

    Attributes:
        scores: Whether the engine has given them where they were needed.
        is_over: Whether the request has to end with the last step.
    """

    def __init__(self, engine: Engine, request: Request, *, scores: bool) -> None:
        self.scores = scores
        self.is_over = False
        self._engine = engine
        self._asked = request
        self._detour = Detour(request.ruled_out)
        self._written = b""
        # The same text has failed twice.
        self._is_stuck = len({path.text for path in request.ruled_out}) < len(request.ruled_out)

    async def request(self) -> Request:
        """What to send in place of the request."""
        request, supports = self._asked, self._engine.supports
        params, paths = request.params.copy(), request.ruled_out
        bias = await self._bias() if self._is_stuck or not self.scores else []
        if bias:
            params["logit_bias"] = _with_bias(params.get("logit_bias", ()), bias)
        if not self.scores and (self._is_stuck or not bias):
            heat = max(params.get("temperature", 0), min(_HOT, _WARM + _HEATING * len(paths)))
            # llama.cpp would otherwise leave one token to choose from, before the temperature.
            hot = {"temperature": heat, "top_k": _ALTERNATIVES, "top_p": 1, "min_p": 0}
            params.update({name: hot[name] for name in hot.keys() & supports})  # type: ignore[typeddict-item]
        if not self._detour.may_end and "min_tokens" in supports:
            params["min_tokens"] = max(params.get("min_tokens", 0), 1)
        elif not (self._detour.may_end or request.grammar) and "ignore_eos" in supports:
            params["ignore_eos"] = True
        wanted = request.alternatives
        alternatives = max(wanted or 0, _ALTERNATIVES) if self.scores else wanted
        return replace(request, params=params, alternatives=alternatives)

    async def _bias(self) -> list[tuple[int, float]]:
        """A penalty for the first tokens of each of the latest paths, if the engine has a way."""
        amounts: defaultdict[int, float] = defaultdict(float)
        paths = self._asked.ruled_out[-_BIASED:] if "logit_bias" in self._engine.supports else ()
        with contextlib.suppress(RequestError):  # The engine may not share its tokenizer.
            for path in paths:
                text = path.text[path.free :][:_BIASED_BYTES].decode(errors="ignore")
                for token in set(await self._engine.tokenize(text) if text else ()):
                    amounts[token] -= path.penalty
        return [(token, max(amount, _LEAST_BIAS)) for token, amount in amounts.items()]

    async def review(self, step: Step) -> Step:
        """The step as it is to be read."""
        detour, text = self._detour, step.reasoning + step.text
        if step.calls:  # No server would continue after them.
            detour.paths = []
        if not detour.paths:
            return self._trimmed(step)
        if text and not any(each.top for each in step.logprobs):
            self.scores = False
        spelt = b""
        for index, token in enumerate(step.logprobs or [Logprob(text, text.encode(), 0.0)]):
            better = await self._better_than(token) if detour.cost(token.bytes) else None
            piece = (better or token).bytes
            spelt, self._written = spelt + piece, self._written + piece
            detour.accept(piece)
            if better:
                self.is_over = True
                return self._trimmed(await self._ending_in(step, index, better, spelt))
        # An end token has no alternatives, so one that is ruled out takes a request of its own.
        is_at_an_end = bool(spelt) and not detour.may_end
        self.is_over = (is_at_an_end or not detour.paths) and _is_whole(self._written)
        return self._trimmed(step)

    async def _better_than(self, token: Logprob) -> Logprob | None:
        def score(each: Logprob) -> float:
            return (each.logprob or 0.0) - self._detour.cost(each.bytes)

        if not _is_whole(self._written):
            return None
        better = [each for each in self._alternatives(token) if score(each) > score(token)]
        better.sort(key=score, reverse=True)
        request = self._asked
        if request.grammar is None:
            return next(iter(better), None)
        grammar, before = request.grammar, request.prefix[request.grammar_from :]
        before += self._written.decode()
        fitting = (each for each in better if begins(grammar, before + each.token))
        return await in_thread(next, fitting, None)

    def _alternatives(self, token: Logprob) -> Iterator[Logprob]:
        request = self._asked
        bias = request.params.get("logit_bias", ())
        entries = bias.items() if isinstance(bias, Mapping) else bias
        shunned = {str(key) for key, amount in entries if amount is False or amount < 0}
        # After token healing, the alternatives still begin with the end of the prefix.
        itself = (each.bytes for each in token.top if each.logprob == token.logprob)
        whole = next((each for each in itself if each.endswith(token.bytes)), token.bytes)
        healed = whole.removesuffix(token.bytes)
        for each in token.top:
            text = each.bytes.removeprefix(healed).decode(errors="replace")
            is_text = each.bytes.startswith(healed) and not _NO_TEXT.fullmatch(text)
            if is_text and shunned.isdisjoint((str(each.id), each.token)):
                yield Logprob(text, text.encode(), each.logprob, each.id, token.top)
        if request.grammar and (token.top or self._is_stuck):
            # The alternatives are from before its mask, so it may allow none of them.
            for size, character in product(range(len(token.token[:_FORKS])), _CHARACTERS):
                text = token.token[:size] + character
                yield Logprob(text, text.encode(), _UNLIKELY, None, token.top)

    async def _ending_in(self, step: Step, index: int, token: Logprob, spelt: bytes) -> Step:
        """The step up to one of its tokens, and another in the place of that."""
        ids = [] if token.id is None else [token.id]
        if step.token_ids and not ids:
            ids = [each for each, _ in await self._engine.spell(token.token)]
            token = replace(token, id=ids[0]) if len(ids) == 1 else token
        ids = [*step.token_ids[:index], *ids] if step.token_ids else []
        text = spelt.decode(errors="ignore")
        thinks = step.reasoning and not step.text
        step = replace(step, token_ids=ids, logprobs=[*step.logprobs[:index], token], finish=None)
        return replace(step, reasoning=text) if thinks else replace(step, reasoning="", text=text)

    def _trimmed(self, step: Step) -> Step:
        """The step with no more logprobs than the client has asked for."""
        wanted = self._asked.alternatives
        if wanted is None:
            return replace(step, logprobs=())
        return replace(
            step, logprobs=[replace(each, top=each.top[:wanted]) for each in step.logprobs]
        )


def _with_bias(given: Any, more: list[tuple[int, float]]) -> Any:
    """A `logit_bias` in the form that the client gave it. Its own entries stand."""
    if given and not isinstance(given, Mapping):
        return [*more, *given]
    return {str(token): amount for token, amount in more} | {str(key): given[key] for key in given}


def _is_whole(text: bytes) -> bool:
    return not text.decode(errors="replace").endswith("\ufffd")

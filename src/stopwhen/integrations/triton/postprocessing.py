"""Turns the core model's responses into the client's, through the rule."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from stopwhen.detokenizer import CumulativeText
from stopwhen.integrations.triton.core import Tensors
from stopwhen.integrations.triton.preprocessing import SequenceRequest
from stopwhen.rules import Watcher


class Postprocessor:
    """Reads one reply, and gathers what is unsent: a response's worth in a stream, or else all.

    Args:
        decode: Gives the text that a token adds. The LLM-API model decodes for itself.

    Attributes:
        done: Whether a rule or an end token has ended the reply.
    """

    def __init__(self, sequence: SequenceRequest, decode: Callable[[int], str] | None) -> None:
        self._sequence = sequence
        self._decode = decode
        self._cumulative = CumulativeText()
        self._watcher = sequence.rule and Watcher(
            sequence.rule, min_tokens=sequence.min_tokens, prompt=sequence.prompt
        )
        self._text = [sequence.prompt] if sequence.echo else []
        self._others: Tensors = {}
        self._logprobs: list[float] = []
        self._logits: list[np.ndarray] = []
        self._tokens = 0
        self.done = False

    def read(self, response: Tensors) -> bool:
        """Take in one response of the core model, and say whether it had anything new."""
        if self._decode:
            length = response.pop("sequence_length").item(0)
            new = response.pop("output_ids")[0, 0, :length].tolist()
            self._read_tokens(new, response, self._decode)
        else:
            self._watch(new := self._cumulative.feed(response.pop("text_output").item(0)))
        self._others |= response
        return bool(new)

    def take(self, *, last: bool = False) -> Tensors:
        """Return the outputs of the next response."""
        if last and self._watcher:
            self._text.append(self._watcher.finish())
        stopped_by = self._watcher.stopped_by if self._watcher else None
        report = json.dumps(stopped_by.to_json(), ensure_ascii=False) if stopped_by else ""
        outputs = self._others | self._sequence.labels
        outputs["text_output"] = np.array(["".join(self._text).encode()], object)
        outputs["stopped_by"] = np.array([report.encode()], object)
        if self._logprobs:
            outputs["output_log_probs"] = np.array([[self._logprobs]], np.float32)
        if self._logits:
            outputs["generation_logits"] = np.concatenate(self._logits)[None, None]
        self._text, self._others, self._logprobs, self._logits = [], {}, [], []
        return outputs

    def _read_tokens(
        self, tokens: list[int], response: Tensors, decode: Callable[[int], str]
    ) -> None:
        # Some releases send the logprobs of the new tokens, and some those of all so far.
        logprobs = response.pop("output_log_probs", np.empty(0)).ravel()[-len(tokens) :].tolist()
        if (logits := response.pop("generation_logits", None)) is not None and logits.size:
            self._logits.append(logits.reshape(-1, logits.shape[-1]))
        # Speculative decoding sends several tokens at once. Functions still see each.
        for place, token in enumerate(tokens):
            if token in self._sequence.end_ids and self._tokens >= self._sequence.min_tokens:
                self.done = True
            if self.done:
                break
            self._tokens += 1
            logprob = logprobs[place : place + 1]
            self._logprobs += logprob
            self._watch(decode(token), [token], logprob or None)

    def _watch(
        self, piece: str, tokens: list[int] | None = None, logprobs: list[float] | None = None
    ) -> None:
        if self._watcher:
            piece = self._watcher.feed(piece, tokens, logprobs)
            self.done = self._watcher.stopped_by is not None
        self._text.append(piece)

"""Turns a client's tensors into the core model's inputs, for each reply that it is owed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stopwhen.errors import RequestError
from stopwhen.integrations.triton.core import CoreClient, Tensors
from stopwhen.integrations.triton.limits import MAX_REQUEST_SEQUENCES
from stopwhen.integrations.triton.settings import Parameters, Wiring
from stopwhen.rules import Rule, any_of, text
from stopwhen.tensorrt_llm import spelling, word_list
from stopwhen.vocabulary import Vocabulary

#: Inputs that the drop-in model sees to itself. With no batch, there is nothing to pad.
_OWN = {"text_input", "stream", "stop_when", "stop_words", "num_return_sequences", "pad_id"}
_OWN |= {"exclude_input_in_output", "beam_width"}

#: Stock clients send every input. At these values, or else at 0 or "", one asks for nothing.
_NEUTRAL = {"repetition_penalty": 1, "length_penalty": 1, "end_id": None}


@dataclass(frozen=True)
class SequenceRequest:
    """One reply that a client has asked for.

    Attributes:
        inputs: For the core model.
        labels: Its `batch_index` and `sequence_index`.
        echo: Whether it begins with the prompt.
        end_ids: Tokens that end it, beside the one `end_id` that the core model can be given.
    """

    prompt: str
    inputs: Tensors
    labels: Tensors
    rule: Rule | None
    stream: bool
    echo: bool
    min_tokens: int
    end_ids: frozenset[int]


@dataclass(frozen=True)
class Preprocessor:
    """Turns requests into sequences. `vocabulary` is None where other models do its work."""

    wiring: Wiring
    parameters: Parameters
    vocabulary: Vocabulary | None
    core: CoreClient

    def sequences(self, inputs: Tensors) -> list[SequenceRequest]:
        """Check a whole request, so that a fault is reported before any of it starts."""
        batch = range(len(inputs["text_input"]))
        rows = [{name: array[row : row + 1] for name, array in inputs.items()} for row in batch]
        counts = [max(1, _scalar(row, "num_return_sequences", 1)) for row in rows]
        if sum(counts) > MAX_REQUEST_SEQUENCES:
            fault = f"at most {MAX_REQUEST_SEQUENCES} replies are allowed (MAX_REQUEST_SEQUENCES)"
            raise RequestError(fault, param="num_return_sequences")
        return [each for row in batch for each in self._row(rows[row], row, counts[row])]

    def _row(self, given: Tensors, row: int, count: int) -> Iterator[SequenceRequest]:
        self._refuse_the_unusable(given)
        prompt = "".join(_texts(given, "text_input"))
        rule = self.parameters.rule_for("".join(_texts(given, "stop_when")))
        # The core model matches stop words as tokens, and misses them when they are cut otherwise.
        rules: list[Rule] = [text(word, keep=True) for word in _texts(given, "stop_words")]
        rules += [rule] if rule else []
        inputs = self._core_inputs(given, prompt)
        stream = _scalar(given, "stream", False)
        exclude_input = _scalar(given, "exclude_input_in_output", self.parameters.exclude_input)
        vocabulary = None if "end_id" in given else self.vocabulary
        for index in range(count):
            if index and (seed := self.wiring.to_core.get("seed")):
                # TensorRT-LLM seeds the sequences of one request in the same way.
                following = (_scalar(given, "seed", 0) + index) % 2**64
                inputs = inputs | {seed: np.array([[following]], np.uint64)}
            yield SequenceRequest(
                prompt=prompt,
                inputs={name: value[0] for name, value in inputs.items()}
                if self.wiring.takes_text
                else inputs,
                labels={
                    "batch_index": np.array([[row]], np.int32),
                    "sequence_index": np.array([[index]], np.int32),
                },
                rule=any_of(*rules) if rules else None,
                stream=stream,
                echo=not stream and not exclude_input,
                min_tokens=max(0, _scalar(given, "min_tokens", 0)),
                end_ids=vocabulary.end_ids if vocabulary else frozenset(),
            )

    def _core_inputs(self, given: Tensors, prompt: str) -> Tensors:
        wiring, yes = self.wiring, np.array([[True]])
        passed = given | {"stream": yes, "exclude_input_in_output": yes}
        passed.pop("num_return_sequences", None)
        inputs = {to: passed[name] for name, to in wiring.to_core.items() if name in passed}
        if wiring.preprocessing:
            inputs |= self.core.preprocess(given)
        elif self.vocabulary:
            inputs |= _tokenize(given, prompt, self.vocabulary)
        if self.vocabulary and self.vocabulary.end_id is not None:
            # Without one, the core model runs to max_tokens whatever it says.
            inputs.setdefault("end_id", np.array([[self.vocabulary.end_id]]))
        return inputs

    def _refuse_the_unusable(self, given: Tensors) -> None:
        if _scalar(given, "beam_width", 1) != 1:
            fault = "must be 1: beam search rewrites earlier tokens, so rules cannot follow it"
            raise RequestError(fault, param="beam_width")
        wiring = self.wiring
        usable = _OWN | wiring.to_core.keys() | {*wiring.to_preprocessing.values()}
        if self.vocabulary and not wiring.preprocessing:
            usable.add("bad_words")
        for name in given.keys() - usable:
            neutral = b"" if given[name].dtype == object else _NEUTRAL.get(name, 0)
            if np.any(given[name] != neutral):
                raise RequestError(f"cannot be passed on to {wiring.core}", param=name)


def _tokenize(given: Tensors, prompt: str, vocabulary: Vocabulary) -> Tensors:
    """Do the work of a `preprocessing` model."""
    tokens = vocabulary.with_additions(prompt)
    inputs = {"input_ids": np.array([tokens]), "input_lengths": np.array([[len(tokens)]])}
    for name in ("stop_words", "bad_words"):
        if words := [vocabulary.encode(word, parse_special=True) for word in _texts(given, name)]:
            inputs[f"{name}_list"] = np.array([word_list(words)])
    return inputs


def _scalar(given: Tensors, name: str, default: Any) -> Any:
    spelt = spelling(name, given)
    return given[spelt].item(0) if spelt and given[spelt].size else default


def _texts(given: Tensors, name: str) -> list[str]:
    """The strings in an input that are not empty."""
    try:
        return [value.decode() for value in given[name].flat if value] if name in given else []
    except UnicodeDecodeError as error:
        raise RequestError(f"is not UTF-8: {error}", param=name) from None

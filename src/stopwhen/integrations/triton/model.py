"""The drop-in model itself. Each instance is a process, with one request at a time.

Installed models import `TritonPythonModel` from here.
"""

from __future__ import annotations

import json
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from stopwhen.detokenizer import Detokenizer, WindowDetokenizer
from stopwhen.errors import ModelError, StopwhenError
from stopwhen.integrations.triton.core import CoreClient, Tensors, pack, unpack
from stopwhen.integrations.triton.postprocessing import Postprocessor
from stopwhen.integrations.triton.preprocessing import Preprocessor, SequenceRequest
from stopwhen.integrations.triton.settings import Parameters, Wiring
from stopwhen.vocabulary import Vocabulary

_FINAL = triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# By name, since Triton adds `TritonError` to its module only after it has imported this one.
_CODES = {400: "INVALID_ARG", 499: "CANCELLED", 503: "UNAVAILABLE"}


class TritonPythonModel:
    """What Triton's Python backend runs. The names of this class and its methods are Triton's."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        folder = Path(arguments["model_repository"])
        declared = json.loads(arguments["model_config"])["parameters"]
        values = {key: each["string_value"] for key, each in declared.items()}
        parameters = Parameters(values, folder)
        wiring = Wiring.load(folder / arguments["model_version"])
        self._vocabulary = _vocabulary(wiring, parameters)
        self._skip_special_tokens = parameters.skip_special_tokens
        self._core = CoreClient(wiring)
        self._preprocessor = Preprocessor(wiring, parameters, self._vocabulary, self._core)

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            responder = Responder(request)
            with self._core.serving(responder.is_over):
                try:
                    self._serve(responder, unpack(request.inputs()))
                except StopwhenError as error:
                    responder.fail(error)
                except (Exception, SystemExit) as error:  # Nothing may leave a client waiting.
                    triton.Logger.log_error(traceback.format_exc())
                    responder.fail(StopwhenError(f"{type(error).__name__}: {error}"))

    def _serve(self, responder: Responder, inputs: Tensors) -> None:
        """The replies to a batch take turns, a response each, as they do in the generator."""
        sequences = self._preprocessor.sequences(inputs)
        responder.expect(len(sequences))
        turns = deque(self._answer(responder, sequence) for sequence in sequences)
        while turns and not responder.is_over():
            turn = turns.popleft()
            if next(turn, False):
                turns.append(turn)

    def _answer(self, responder: Responder, sequence: SequenceRequest) -> Iterator[bool]:
        reply = Postprocessor(sequence, self._decoder(sequence))
        call = self._core.start(sequence.inputs)
        while response := self._core.read(call):
            has_news = reply.read(response)
            if reply.done:
                self._core.stop(call)
                break
            if has_news and sequence.stream:
                responder.send(reply.take())
            yield True
        responder.send(reply.take(last=True), last=True)
        while self._core.wind_down(call):
            yield True

    def _decoder(self, sequence: SequenceRequest) -> Callable[[int], str] | None:
        if (prompt := sequence.inputs.get("input_ids")) is None:
            return None
        if not (vocabulary := self._vocabulary):
            return WindowDetokenizer(self._core.postprocess, prompt[0].tolist()).feed
        hidden = vocabulary.control_ids if self._skip_special_tokens else ()
        return Detokenizer(vocabulary.pieces, hidden).feed


class Responder:
    """The sender of one client's responses.

    It sends the final flag exactly once, whichever thread gets there first: Triton frees the
    sender's other end on that flag, so nothing may touch it afterwards.
    """

    def __init__(self, request: Any) -> None:
        self._unfinished = 1
        self._sender = request.get_response_sender()
        self._lock = threading.RLock()

    def expect(self, replies: int) -> None:
        """Say how many replies the client is owed."""
        with self._lock:
            if self._unfinished:
                self._unfinished = replies

    def send(self, outputs: Tensors, *, last: bool = False) -> None:
        """Send a response. `last` marks the end of one reply."""
        with self._lock:
            if self._unfinished:
                self._unfinished -= last
                response = triton.InferenceResponse(pack(outputs))
                self._sender.send(response, flags=0 if self._unfinished else _FINAL)

    def fail(self, error: StopwhenError) -> None:
        """End the request with an error, unless it has ended."""
        with self._lock:
            if self._unfinished:
                self._unfinished = 0
                code = getattr(triton.TritonError, _CODES.get(error.status, "INTERNAL"))
                fault = triton.TritonError(str(error), code)
                self._sender.send(triton.InferenceResponse(error=fault), flags=_FINAL)

    def is_over(self) -> bool:
        """Whether the request has ended. If the client has cancelled it, this ends it."""
        with self._lock:
            if self._unfinished and self._sender.is_cancelled():
                self.fail(StopwhenError("the request was cancelled", status=499))
            return not self._unfinished


def _vocabulary(wiring: Wiring, parameters: Parameters) -> Vocabulary | None:
    if wiring.takes_text:
        return None
    try:
        vocabulary = Vocabulary(_tokenizer_folder(parameters))
    except (ModelError, OSError) as error:
        if not wiring.postprocessing:
            raise
        triton.Logger.log_warn(f"stopwhen decodes with {wiring.postprocessing}, slowly: {error}")
        return None
    if not wiring.preprocessing:
        vocabulary.with_additions("")  # This loads the tokenizer, or says why it cannot.
    return vocabulary


def _tokenizer_folder(parameters: Parameters) -> Path:
    """`tokenizer_dir` is a folder or, as transformers also allows, a repository of the hub."""
    source = parameters.tokenizer_dir
    if Path(source).is_dir() or source.count("/") != 1 or source.startswith((".", "/")):
        return Path(source)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(source, allow_patterns=["*token*.json", "*config.json"]))

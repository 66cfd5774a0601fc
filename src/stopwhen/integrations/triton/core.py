"""The drop-in model's calls to the core model, which are stopped however they are left.

Triton's Python backend deadlocks if one thread reads a stream while another opens or ends one: the
reader wakes with the stream's mutex and waits for the GIL, and the other keeps the GIL and waits
behind that mutex. So a process has one reader, and the watchdog acts only while it is not reading.
"""

from __future__ import annotations

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import ArrayLike, NDArray

from stopwhen.errors import EngineError, StopwhenError
from stopwhen.integrations.triton.settings import Wiring

Tensors: TypeAlias = dict[str, NDArray[Any]]

#: Seconds between looks for a cancel while no token is being read, and between repeats of a stop.
_WATCH_SECONDS = 0.1


@dataclass(eq=False)
class Call:
    """One request to the core model. `stopped` is when a stop was last sent."""

    # Never the client's id: two clients may choose the same, and a stop would end both.
    id: str = field(default_factory=lambda: f"stopwhen-{uuid.uuid4().hex}")
    responses: Iterator[Any] = field(default_factory=lambda: iter(()))
    stopped: float | None = None


class CoreClient:
    """A client of the model that generates, and of those that tokenize and decode for it."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        needed = ["text_output"] if wiring.takes_text else ["output_ids", "sequence_length"]
        self._outputs = needed + wiring.core_outputs
        self._calls: set[Call] = set()
        self._reading = threading.RLock()

    def preprocess(self, inputs: Tensors) -> Tensors:
        """Run the preprocessing model on a client's inputs, and return the core model's."""
        wiring = self._wiring
        given = {name: inputs[of] for name, of in wiring.to_preprocessing.items() if of in inputs}
        made = _infer(str(wiring.preprocessing), given, {*wiring.from_preprocessing.values()})
        links = wiring.from_preprocessing.items()
        return {name: made[of] for name, of in links if of in made and made[of].size}

    def postprocess(self, tokens: list[int]) -> str:
        """Have the postprocessing model decode some tokens."""
        given: Tensors = {
            "TOKENS_BATCH": np.array([[tokens]], np.int32),
            "SEQUENCE_LENGTH": np.array([[len(tokens)]], np.int32),
        }
        made = _infer(str(self._wiring.postprocessing), given, {"OUTPUT"})
        return bytes(made["OUTPUT"].item(0)).decode(errors="replace")

    @contextlib.contextmanager
    def serving(self, is_unwanted: Callable[[], bool]) -> Iterator[None]:
        """The span of one client's request. Leaving it stops every call, and waits for its end.

        They are also stopped as soon as `is_unwanted`, even in the core model's queue or while a
        slow function runs.
        """
        over = threading.Event()
        watchdog = threading.Thread(target=self._watch, args=(is_unwanted, over), daemon=True)
        watchdog.start()
        try:
            yield
        finally:
            over.set()
            watchdog.join()
            self._stop_all()
            for call in self._calls.copy():
                while self.wind_down(call):
                    pass

    def start(self, inputs: Mapping[str, ArrayLike]) -> Call:
        """Send a request, and wait for its first response."""
        self._calls.add(call := Call())
        call.responses = self._exec(call.id, inputs)
        return call

    def read(self, call: Call) -> Tensors | None:
        """Wait for the next response. There is none after the last."""
        while (response := self._next(call)) is not None:
            if outputs := _outputs(response, self._wiring.core):
                return outputs
        return None

    def stop(self, call: Call) -> None:
        """Tell the generator to end a call.

        A stop is lost if it overtakes its request or reaches another instance, so it may be asked
        for again and again, and is sent again when it has had time to act.
        """
        is_due = call.stopped is None or time.monotonic() - call.stopped >= _WATCH_SECONDS
        if call not in self._calls or not is_due:
            return
        call.stopped = time.monotonic()
        # Triton checks the required inputs even of a stop.
        inputs: dict[str, ArrayLike] = {"text_input": [b""], "stop": [True]}
        if not self._wiring.takes_text:
            names = ("input_ids", "input_lengths", "request_output_len", "stop")
            inputs = dict.fromkeys(names, ((1,),))
        with self._reading, contextlib.suppress(EngineError):
            list(self._exec(call.id, inputs))  # The answer is empty or CANCELLED, whatever it did.

    def wind_down(self, call: Call) -> bool:
        """Discard a response of a stopped call, and say whether there may be more.

        Dropping its stream instead would stop nothing, and block until the end all the same.
        """
        self.stop(call)
        return call in self._calls and self._next(call) is not None

    def _next(self, call: Call) -> Any:
        with self._reading:
            response = next(call.responses, None)
        if response is None:
            self._calls.discard(call)
        return response

    def _stop_all(self) -> None:
        for call in self._calls.copy():
            self.stop(call)

    def _watch(self, is_unwanted: Callable[[], bool], over: threading.Event) -> None:
        while not over.wait(_WATCH_SECONDS):
            if is_unwanted():
                self._stop_all()

    def _exec(self, request_id: str, inputs: Mapping[str, ArrayLike]) -> Iterator[Any]:
        types = self._wiring.core_inputs
        tensors = {
            name: np.ascontiguousarray(value, triton.triton_string_to_numpy(types[name]))
            for name, value in inputs.items()
            if name in types
        }
        request = triton.InferenceRequest(
            model_name=self._wiring.core,
            request_id=request_id,
            inputs=pack(tensors),
            requested_output_names=self._outputs,
        )
        try:
            responses: Iterator[Any] = iter(request.exec(decoupled=True))
        except triton.TritonModelException as error:
            raise EngineError(f"{self._wiring.core}: {error}") from None
        return responses


def pack(tensors: Mapping[str, NDArray[Any]]) -> list[Any]:
    return [triton.Tensor(name, array) for name, array in tensors.items()]


def unpack(tensors: list[Any]) -> Tensors:
    # The copies outlive the shared memory that the tensors are in.
    return {tensor.name(): tensor.as_numpy().copy() for tensor in tensors}


def _infer(model: str, inputs: Tensors, outputs: set[str]) -> Tensors:
    request = triton.InferenceRequest(
        model_name=model, inputs=pack(inputs), requested_output_names=sorted(outputs)
    )
    return _outputs(request.exec(), model)


def _outputs(response: Any, model: str) -> Tensors:
    if response.has_error():
        raise StopwhenError(f"{model}: {response.error().message()}")
    return unpack(response.output_tensors())

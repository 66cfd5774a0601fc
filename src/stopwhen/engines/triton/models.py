"""The models of a Triton server: what each one takes, and which of them to talk to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient import utils
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from stopwhen.engines.triton.connection import QUICK_SECONDS, Connection
from stopwhen.errors import ModelError
from stopwhen.tensorrt_llm import is_core, is_filled, is_true, spelling

#: Inputs by any of their names. Each is a number, a text or a list, without the batch axis.
Inputs: TypeAlias = Mapping[str, Any]
Outputs: TypeAlias = Mapping[str, NDArray[Any]]

_OUTPUTS = ("output_ids", "sequence_length", "text_output", "finish_reason")
_ABSENT = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE)


class ServedModel:
    """One model, read from its config, since its metadata does not say which inputs are optional.

    Attributes:
        parameters: Those that have a value.
        steps: The models that it runs, if it is an ensemble.
        behind: The model that it calls, if it is upstream's BLS or a copy of that.
    """

    def __init__(self, config: Any) -> None:
        self.name: str = config.name
        self.decoupled: bool = config.model_transaction_policy.decoupled
        self.steps: list[str] = [step.model_name for step in config.ensemble_scheduling.step]
        declared = {key: value.string_value for key, value in config.parameters.items()}
        self.parameters = {key: value for key, value in declared.items() if is_filled(value)}
        is_bls = "tensorrt_llm_model_name" in declared or "accumulate_tokens" in declared
        self.behind = self.parameters.get("tensorrt_llm_model_name", "tensorrt_llm" * is_bls)
        self._batched = config.max_batch_size > 0
        self._types = {each.name: _data_type(each) for each in config.input}
        self._required = [each.name for each in config.input if not each.optional]
        self._outputs = [each.name for each in config.output if each.name in _OUTPUTS]
        self.is_core = is_core(self._types)
        self.takes_tokens = self.takes("input_ids")

    @property
    def generates(self) -> bool:
        """Whether it has the tensors of one of TensorRT-LLM's layouts."""
        text = self.takes("text_input") and "text_output" in self._outputs
        return self.is_core or (text and self.takes("max_tokens"))

    def takes(self, name: str) -> bool:
        return spelling(name, self._types) is not None

    def request(self, request_id: str, inputs: Inputs) -> Any:
        """A request with those of the inputs that it has."""
        message = service_pb2.ModelInferRequest(model_name=self.name, id=request_id)
        # Without this, a stream whose last response has no tensors would never be seen to end.
        message.parameters["triton_enable_empty_final_response"].bool_param = True
        for name in self._outputs:
            message.outputs.add(name=name)
        for name, value in inputs.items():
            if spelt := spelling(name, self._types):
                data_type = self._types[spelt]
                array = np.array(value, utils.triton_to_np_dtype(data_type), ndmin=1)
                shape = [1] * self._batched + [*array.shape]
                message.inputs.add(name=spelt, datatype=data_type, shape=shape)
                if data_type == "BYTES":
                    array = utils.serialize_byte_tensor(array)
                    message.raw_input_contents.append(array.item())
                else:
                    message.raw_input_contents.append(array.tobytes())
        return message

    def stop_request(self, request_id: str) -> Any:
        """A request that ends the one with this id. Triton still wants the required inputs."""
        blanks = {name: "" if self._types[name] == "BYTES" else 0 for name in self._required}
        prompt = {"input_ids": 0} if self.takes_tokens else {}
        return self.request(request_id, blanks | prompt | {"stop": True})


@dataclass(frozen=True)
class Target:
    """The model that gets the requests, and the core model that generates for it, if known."""

    model: ServedModel
    core: ServedModel | None

    @property
    def streams(self) -> bool:
        # An ensemble is decoupled if one of its steps is.
        own = self.model.decoupled or bool(self.model.steps and self.core)
        return own and self.model.takes("stream") and (not self.core or self.core.decoupled)

    @property
    def stopper(self) -> ServedModel | None:
        """The model to send a `stop` to. An ensemble passes a request's id on, and BLS does not."""
        reachable = self.model is self.core or self.model.steps
        return self.core if self.core and reachable and self.core.takes("stop") else None

    @property
    def cumulative(self) -> bool:
        """Whether each response has the whole text so far."""
        return self.model.is_core or is_true(self.model.parameters.get("accumulate_tokens", ""))

    @property
    def echoes(self) -> bool:
        """Whether a reply begins with the prompt. Old releases cannot be asked to leave it out."""
        by_config = self.core and is_true(self.core.parameters.get("exclude_input_in_output", ""))
        return not (self.streams or by_config or self.model.takes("exclude_input_in_output"))

    @property
    def takes_grammars(self) -> bool:
        enabled = not self.core or "guided_decoding_backend" in self.core.parameters
        return enabled and self.model.takes("guided_decoding_guide")

    def warnings(self) -> Iterator[str]:
        name, is_drop_in = self.model.name, self.model.takes("stop_when")
        fix = "run `stopwhen triton install`, and name the model that it adds"
        if self.core:
            fix = f"give the tokenizer (--tokenizer), so that {self.core.name} is used directly"
        if not self.streams:
            whole = self.core if self.core and not self.core.decoupled else self.model
            yield (
                f"{name} cannot stream, so rules cut a reply only once all of it has been made; "
                f"set `decoupled: true` for {whole.name}, in its config.pbtxt or, for the LLM-API "
                "model, its model.yaml"
            )
        if not (self.stopper or self.model.is_core or is_drop_in):
            yield f"{name} cannot be cancelled, so the GPU goes on after a stop; {fix}"
        if self.streams and not (self.cumulative or is_drop_in):
            yield f"{name} decodes each token alone, losing spaces and breaking characters; {fix}"


class Catalogue:
    """The server's models, each asked for when it is first needed. It blocks."""

    def __init__(self, connection: Connection, channel: Any) -> None:
        self._connection = connection
        self._service = GRPCInferenceServiceStub(channel)
        self._models: dict[str, ServedModel | None] = {}
        self._service.ServerLive(service_pb2.ServerLiveRequest(), timeout=QUICK_SECONDS)

    def choose(self, name: str | None) -> Target:
        """The named model or, with no name, the server's one generator."""
        if name and (model := self._get(name)) and model.generates:
            return Target(model, self._core_of(model))
        usable = self._generators()
        cores = [model for model in usable if model.is_core] or usable
        cores = [model for model in cores if model.name == "tensorrt_llm"] or cores
        if not name and len(cores) == 1:
            return Target(cores[0], self._core_of(cores[0]))
        fault = f"has no TensorRT-LLM model called {name}" if name else "needs a model's name"
        choices = ", ".join(model.name for model in usable) or "none with TensorRT-LLM's tensors"
        raise ModelError(f"Triton at {self._connection.address} {fault}; it serves {choices}")

    def in_front_of(self, core: ServedModel) -> Target | None:
        """A model that tokenizes for the core: by choice an ensemble, which can be stopped."""
        wrappers = [each for each in self._generators() if each is not core]
        wrappers = [each for each in wrappers if self._core_of(each) is core]
        wrappers.sort(key=lambda model: not model.steps)
        return Target(wrappers[0], core) if wrappers else None

    def tokenizer_dir(self, target: Target) -> str | None:
        """Where the server has its tokenizer."""
        core = target.core
        is_stock = core and core.name == "tensorrt_llm"
        names = [*target.model.steps, target.model.name, *["preprocessing"] * bool(is_stock)]
        models = filter(None, [core, *map(self._get, names)])
        return next(filter(None, (each.parameters.get("tokenizer_dir") for each in models)), None)

    def _core_of(self, model: ServedModel) -> ServedModel | None:
        names = filter(None, [model.name, *model.steps, model.behind])
        return next((each for each in map(self._get, names) if each and each.is_core), None)

    def _generators(self) -> list[ServedModel]:
        question = service_pb2.RepositoryIndexRequest(ready=True)
        listed = self._service.RepositoryIndex(question, timeout=QUICK_SECONDS).models
        models = map(self._get, sorted({each.name for each in listed}))
        return [model for model in models if model and model.generates]

    def _get(self, name: str) -> ServedModel | None:
        if name not in self._models:
            question = service_pb2.ModelConfigRequest(name=name)
            try:
                answer = self._service.ModelConfig(question, timeout=QUICK_SECONDS)
                self._models[name] = ServedModel(answer.config)
            except grpc.RpcError as error:
                if error.code() not in _ABSENT:
                    raise
                self._models[name] = None
        return self._models[name]


def _data_type(declared: Any) -> str:
    name: str = model_config_pb2.DataType.Name(declared.data_type).removeprefix("TYPE_")
    return "BYTES" if name == "STRING" else name

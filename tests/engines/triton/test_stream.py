"""One request's stream, from a scripted service."""

import asyncio
from types import SimpleNamespace

import pytest


def test_cumulative_text_waits_for_a_slow_reader_as_new_text_alone():
    service_pb2 = pytest.importorskip("tritonclient.grpc.service_pb2")
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    from stopwhen.engines.triton.connection import Connection
    from stopwhen.engines.triton.models import ServedModel
    from stopwhen.engines.triton.stream import InferStream

    texts = ["One", "One \ufffd", "One é", "One é two"]

    async def read():
        whole = texts.pop(0).encode()
        message = service_pb2.ModelStreamInferResponse()
        response = message.infer_response
        response.outputs.add(name="text_output", datatype="BYTES")
        response.raw_output_contents.append(len(whole).to_bytes(4, "little") + whole)
        response.parameters["triton_final_response"].bool_param = not texts
        return message

    async def queued():
        service = SimpleNamespace(ModelStreamInfer=lambda _: SimpleNamespace(read=read))
        target = SimpleNamespace(model=ServedModel(ModelConfig()), stopper=None, cumulative=True)
        stream = InferStream(Connection("triton://127.0.0.1:1"), service, target, {}, patience=60)
        return [outputs["text_output"].item(0).decode() async for outputs in stream]

    assert asyncio.run(queued()) == ["One", " ", "é", " two"]

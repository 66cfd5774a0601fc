"""One request, on a gRPC stream of its own: a cancel ends every request on a stream."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from typing import Any

import grpc
import numpy as np
from tritonclient import utils

from stopwhen.detokenizer import CumulativeText
from stopwhen.engines.limits import MAX_STOP_ATTEMPTS
from stopwhen.engines.triton.connection import QUICK_SECONDS, Connection
from stopwhen.engines.triton.models import Inputs, Outputs, Target
from stopwhen.errors import StopwhenError

#: Seconds that a stop has to take effect before another is sent.
_STOP_SECONDS = 0.1


class InferStream:
    """The responses to one request, which are read whether or not anyone is listening.

    The request is sent at once. Each response has only new text, or else what waits for a slow
    listener would grow with its square.

    Args:
        service: From `connection`.
        patience: Seconds for which the server may stay silent.
    """

    def __init__(
        self, connection: Connection, service: Any, target: Target, inputs: Inputs, patience: float
    ) -> None:
        self._connection = connection
        self._service = service
        self._stopper = target.stopper
        self._patience = patience
        self._cumulative = CumulativeText() if target.cumulative else None
        self._id = f"stopwhen-{uuid.uuid4().hex}"
        self._stream = service.ModelStreamInfer([target.model.request(self._id, inputs)])
        self._received: asyncio.Queue[Outputs | None] = asyncio.Queue()
        self._answered = asyncio.Event()
        self._error: StopwhenError | None = None
        self._finished = False
        self._reader = asyncio.create_task(self._read())

    async def accepted(self, seconds: float) -> None:
        """Wait a while for the first response, to raise it if it is an error."""
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._answered.wait(), seconds)
        if self._error and self._received.qsize() == 1:
            raise self._error

    def __aiter__(self) -> InferStream:
        return self

    async def __anext__(self) -> Outputs:
        if (outputs := await self._received.get()) is None:
            raise self._error or StopAsyncIteration
        return outputs

    def abandon(self, error: StopwhenError) -> None:
        """Make whoever is listening fail."""
        self._error = self._error or error
        self._received.put_nowait(None)
        self._answered.set()

    async def end(self) -> None:
        """Free the generator.

        A cancel of the stream does not pass through an ensemble, and the core model looks for one
        only every 100 ms, so a `stop` goes first. That is lost if it overtakes its request or
        reaches another instance, so it is repeated until the last response has come.
        """
        try:
            for _ in range(MAX_STOP_ATTEMPTS if self._stopper else 0):
                if self._finished or not await self._stop() or self._reader.done():
                    return
                await asyncio.wait([self._reader], timeout=_STOP_SECONDS)
        finally:
            self._reader.cancel()
            if not self._finished:
                self._stream.cancel()

    async def _stop(self) -> bool:
        assert self._stopper
        request = self._stopper.stop_request(self._id)
        try:
            # The answer is empty, or from the LLM-API model CANCELLED, whatever the stop did.
            async for _ in self._service.ModelStreamInfer([request], timeout=QUICK_SECONDS):
                pass
        except grpc.RpcError:
            return False
        return True

    async def _read(self) -> None:
        try:
            while not self._finished:
                self._take(await self._next())
            self._received.put_nowait(None)
        except StopwhenError as error:
            self.abandon(error)
        except Exception as error:
            self.abandon(self._connection.broken(f"sent what cannot be read: {error!r}"))

    async def _next(self) -> Any:
        silent = asyncio.get_running_loop().call_later(self._patience, self._time_out)
        try:
            message = await self._stream.read()
        except grpc.RpcError as error:
            raise self._connection.lost(error) from None
        finally:
            silent.cancel()
        if message is grpc.aio.EOF:
            raise self._connection.broken("ended the stream before the reply was complete")
        return message

    def _take(self, message: Any) -> None:
        response = message.infer_response
        self._finished = response.parameters["triton_final_response"].bool_param
        if message.error_message:
            raise self._connection.reported(message.error_message)
        if response.outputs:
            self._received.put_nowait(self._outputs(response))
        self._answered.set()

    def _outputs(self, response: Any) -> Outputs:
        outputs = {}
        for tensor, content in zip(response.outputs, response.raw_output_contents, strict=True):
            if tensor.datatype == "BYTES":
                outputs[tensor.name] = utils.deserialize_bytes_tensor(content)
            else:
                data_type = utils.triton_to_np_dtype(tensor.datatype)
                outputs[tensor.name] = np.frombuffer(content, data_type)
        if self._cumulative and "text_output" in outputs:
            new = self._cumulative.feed(outputs["text_output"].item(0))
            outputs["text_output"] = np.array([new.encode()], object)
        return outputs

    def _time_out(self) -> None:
        fault = f"was silent for {self._patience:g} seconds; raise engine_timeout to wait longer"
        self.abandon(self._connection.broken(fault, code="engine_timeout", status=504))

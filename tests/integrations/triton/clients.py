"""Triton's own kinds of client, as users who keep theirs would call the drop-in model."""

from __future__ import annotations

import contextlib
import json
import queue
import threading

import httpx
import numpy as np

from tests.integrations.triton.stand_ins.generator import PATIENCE


class Refused(Exception):
    pass


@contextlib.contextmanager
def grpc_stream(server, model="stopwhen", request_id="", **inputs):
    """Send one request, and yield the client and its responses. A nested list is a whole batch."""
    import tritonclient.grpc as triton
    from tritonclient.utils import triton_to_np_dtype

    results, finished = queue.Queue(), threading.Event()

    def responses():
        while True:
            result, error = results.get(timeout=PATIENCE)
            if error:
                raise Refused(str(error))
            message = result.get_response()
            if message.outputs:
                yield {each.name: _plain(result.as_numpy(each.name)) for each in message.outputs}
            if message.parameters["triton_final_response"].bool_param:
                finished.set()
                return

    with triton.InferenceServerClient(server.grpc) as client:
        types = {each.name: each.datatype for each in client.get_model_metadata(model).inputs}
        tensors = []
        for name, value in inputs.items():
            array = np.array(value, triton_to_np_dtype(types[name]), ndmin=2)
            tensors.append(triton.InferInput(name, array.shape, types[name]))
            tensors[-1].set_data_from_numpy(array)
        client.start_stream(lambda result, error: results.put((result, error)))
        client.async_stream_infer(
            model, tensors, request_id=request_id, enable_empty_final_response=True
        )
        try:
            yield client, responses()
        finally:
            # If a cancel comes just as a stream ends, Triton 2.51 may never free the request. It
            # then cannot unload the model, or shut down.
            client.stop_stream(cancel_requests=not finished.is_set())


def over_grpc(server, model="stopwhen", **inputs) -> list[dict]:
    with grpc_stream(server, model, **inputs) as (_, responses):
        return list(responses)


def over_http(server, model="stopwhen", **inputs) -> list[dict]:
    route = "generate_stream" if inputs.get("stream") else "generate"
    url = f"{server.http}/v2/models/{model}/{route}"
    body = httpx.post(url, json=inputs, timeout=PATIENCE, trust_env=False).text
    responses = [json.loads(event.removeprefix("data: ")) for event in body.split("\n\n") if event]
    if "error" in responses[-1]:
        raise Refused(responses[-1]["error"])
    return responses


def text_of(responses) -> str:
    return "".join(response["text_output"] for response in responses)


def stopped_by(responses) -> dict | None:
    *earlier, last = [response["stopped_by"] for response in responses]
    assert not any(earlier)
    return json.loads(last) if last else None


def _plain(array):
    """As the HTTP routes give it: flat, and a single value without a list."""
    values = [each.decode() if isinstance(each, bytes) else each for each in array.ravel().tolist()]
    return values[0] if len(values) == 1 else values

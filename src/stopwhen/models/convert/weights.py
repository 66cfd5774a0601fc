"""The tensor writer, which copies safetensors to GGUF one at a time, and quantizes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches numpy bfloat16
import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, quants
from numpy.typing import NDArray
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from safetensors import safe_open

from stopwhen.errors import ModelError
from stopwhen.models.convert.architecture import Architecture, Tensor
from stopwhen.models.convert.refusal import UnsupportedError

#: Stored by some checkpoints, and either computed from the configuration or tied to another.
_REDUNDANT = ("rotary_emb.inv_freq", "lm_head.weight")
_ROWS_AT_ONCE = 1024


def write_with_weights(
    writer: GGUFWriter, architecture: Architecture, paths: Sequence[Path], title: str
) -> None:
    """Write the whole file: what ``writer`` has been told so far, then the tensors."""
    tensors = list(architecture.tensors())
    with ExitStack() as stack:
        shards = [stack.enter_context(safe_open(path, "numpy")) for path in paths]
        shard_of = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118
        _check(tensors, shard_of, paths[0].parent)

        divisors = architecture.rope_divisors()
        for tensor in tensors:
            _declare(writer, tensor.target, tensor.shape)
        if divisors is not None:
            _declare(writer, "rope_freqs.weight", divisors.shape)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

        console = Console(stderr=True)
        for tensor in track(
            tensors, escape(title), console=console, transient=True, disable=not console.is_terminal
        ):
            values = shard_of[tensor.source].get_tensor(tensor.source)
            writer.write_tensor_data(_encode(tensor, values))
        if divisors is not None:
            writer.write_tensor_data(divisors)


def _check(tensors: list[Tensor], shard_of: Mapping[str, Any], folder: Path) -> None:
    for name in sorted(shard_of.keys() - {tensor.source for tensor in tensors}):
        if not name.endswith(_REDUNDANT):
            raise UnsupportedError(f"its tensor {name} has no place in a Llama network")
    for tensor in tensors:
        if tensor.source not in shard_of:
            raise ModelError(f"the weights in {folder} are incomplete: {tensor.source} is missing")
        stored = shard_of[tensor.source].get_slice(tensor.source)
        if stored.get_dtype() not in ("BF16", "F16", "F32"):
            raise UnsupportedError(f"its tensor {tensor.source} holds {stored.get_dtype()} values")
        if (shape := tuple(stored.get_shape())) != tensor.shape:
            raise ModelError(
                f"the weights in {folder} do not fit config.json: "
                f"{tensor.source} has the shape {shape}, not {tensor.shape}"
            )


def _storage(shape: tuple[int, ...]) -> GGMLQuantizationType:
    """Norms and biases keep their precision; so do rows that Q8_0's blocks of 32 do not fill."""
    quantized = len(shape) == 2 and shape[1] % 32 == 0
    return GGMLQuantizationType.Q8_0 if quantized else GGMLQuantizationType.F32


def _declare(writer: GGUFWriter, name: str, shape: tuple[int, ...]) -> None:
    storage = _storage(shape)
    size = math.prod(quants.quant_shape_to_byte_shape(shape, storage))
    writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=storage)


def _encode(tensor: Tensor, values: NDArray[Any]) -> NDArray[Any]:
    if tensor.rotary_heads:
        # transformers rotates a head's first half against its second; llama.cpp, adjacent pairs.
        halves = values.reshape(tensor.rotary_heads, 2, -1, *tensor.shape[1:])
        values = halves.swapaxes(1, 2).reshape(tensor.shape)
    blocks = []
    # A large embedding table is gigabytes in float32, so it is widened a few rows at a time.
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = values[start : start + _ROWS_AT_ONCE].astype(np.float32)
        if not np.isfinite(rows).all():
            raise ModelError(f"the weights are damaged: {tensor.source} holds NaN or infinity")
        blocks.append(quants.quantize(rows, _storage(tensor.shape)))
    return np.concatenate(blocks)

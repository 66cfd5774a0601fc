"""GPU offloading: how many of a model's layers fit in the free memory, and on which GPU.

llama.cpp reports what it would allocate only through C++ and in its log. So the sizes come from the
log of a dry run, which reads no weights and allocates no buffers.
"""

from __future__ import annotations

import bisect
import ctypes
import itertools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp as llama

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.llama_cpp.runner import context_settings
from stopwhen.engines.local.sizes import Sizes
from stopwhen.engines.options import ALL_LAYERS
from stopwhen.models.gguf_header import tensor_sizes

logger = logging.getLogger("stopwhen")

#: Bytes left free on each GPU, for the driver and for what the estimate misses.
MARGIN = 2**30

_FREE = r"using device .* - (\d+) MiB free"
_CACHE = r": size = +([\d.]+) MiB \( *\d+ cells"
_COMPUTE = r"compute buffer size = +([\d.]+) MiB"


class Memory(NamedTuple):
    """What a model needs and what the GPUs have, in bytes.

    Attributes:
        layers: The weights and the cache of each block, and then the output layer's weights.
        compute: The scratch buffer of each GPU that is used.
        free: What is free on each GPU. It is 0 for one that does not say.
    """

    layers: Sequence[int]
    compute: int
    free: Sequence[int]


def model_settings(path: Path, sizes: Sizes, gpu_layers: int | None) -> Any:
    """The settings to load a model with: `gpu_layers` on the GPU, or as many as fit."""
    settings = llama.llama_model_default_params()
    settings.n_gpu_layers = ALL_LAYERS if gpu_layers is None else min(gpu_layers, 2**31 - 1)
    if not llama.llama_supports_gpu_offload():
        if gpu_layers:
            logger.warning("gpu_layers has no effect: this build of llama.cpp finds no GPU")
    elif gpu_layers is None and (memory := measure(path, sizes)) and any(memory.free):
        settings.n_gpu_layers, shares = fit(memory)
        settings.tensor_split = (ctypes.c_float * llama.llama_max_devices())(*shares)
        if settings.n_gpu_layers < len(memory.layers):
            logger.warning(
                "%d of the model's %d layers fit on the GPU, and the CPU runs the rest; a lower "
                "`parallel` or `context` makes room, and `gpu_layers` sets the number",
                *(settings.n_gpu_layers, len(memory.layers)),
            )
    return settings


def fit(memory: Memory) -> tuple[int, list[float]]:
    """Return the most layers that fit, and each GPU's share of them."""
    rooms = [max(0, free - MARGIN - memory.compute) for free in memory.free]
    if not any(rooms):
        return 0, []
    shares = [room / sum(rooms) for room in rooms]
    bounds = list(itertools.accumulate(shares))
    for count in range(len(memory.layers), 0, -1):
        left = rooms.copy()
        # llama.cpp offloads the last layers, and deals them out in order by these shares.
        for index, size in enumerate(memory.layers[-count:]):
            left[bisect.bisect(bounds, index / count)] -= size
        if min(left) >= 0:
            return count, shares
    return 0, []


def measure(path: Path, sizes: Sizes) -> Memory | None:
    """Make the dry run. If it fails, the real load is left to say why."""
    settings = llama.llama_model_default_params()
    settings.n_gpu_layers = ALL_LAYERS
    settings.no_alloc, settings.load_mode = True, llama.LLAMA_LOAD_MODE_NONE
    with log.recording() as lines:
        if not (model := llama.llama_model_load_from_file(os.fsencode(path), settings)):
            return None
        blocks, drafts = llama.llama_model_n_layer(model), llama.llama_model_n_layer_nextn(model)
        if context := llama.llama_init_from_model(model, context_settings(sizes)):
            llama.llama_free(context)
        llama.llama_model_free(model)
    if not context:
        return None

    def logged(pattern: str) -> list[int]:
        return [int(float(size) * 2**20) for size in re.findall(pattern, "\n".join(lines))]

    *weights, output = _layer_weights(tensor_sizes(path), blocks)
    cache = sum(logged(_CACHE)) // blocks
    # Blocks that draft tokens count as layers, but are not loaded.
    layers = [*(size + cache for size in weights), *[0] * drafts, output]
    return Memory(layers, max(logged(_COMPUTE), default=0), logged(_FREE))


def _layer_weights(tensors: Mapping[str, int], blocks: int) -> list[int]:
    """The bytes of each block, and then of the output layer. Embeddings stay on the CPU."""
    layers = [0] * (blocks + 1)
    for name, size in tensors.items():
        if block := re.match(r"blk\.(\d+)\.", name):
            if int(block[1]) < blocks:
                layers[int(block[1])] += size
        elif "_embd." not in name:
            layers[-1] += size
    if "output.weight" not in tensors:  # It is tied to the embeddings, and gets a copy of them.
        layers[-1] += tensors.get("token_embd.weight", 0)
    return layers

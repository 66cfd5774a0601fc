"""A reader of GGUF headers, for the sizes of tensors and a clear error for a broken file.

The ``gguf`` package's reader needs numpy, and seconds for a vocabulary. This only steps over it.
"""

from __future__ import annotations

import itertools
import math
import mmap
import struct
from pathlib import Path

from stopwhen.errors import ModelError
from stopwhen.models.gguf_names import shards_of

_UINT32 = struct.Struct("<I")
_UINT64 = struct.Struct("<Q")
_STRING, _ARRAY = 8, 9
_SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}

#: The weights and the bytes in one block of the usual tensor types. If a file ends in a tensor of
#: another type, a cut inside that tensor is left for llama.cpp to find.
BLOCKS = {
    0: (1, 4),  # F32
    1: (1, 2),  # F16
    2: (32, 18),  # Q4_0
    8: (32, 34),  # Q8_0
    12: (256, 144),  # Q4_K
    13: (256, 176),  # Q5_K
    14: (256, 210),  # Q6_K
    30: (1, 2),  # BF16
}


def check_whole(path: Path) -> None:
    """Raise ``ModelError`` unless the file is GGUF and as long as its header says."""
    _read_tensors(path)


def tensor_sizes(path: Path) -> dict[str, int]:
    """The bytes of each tensor, in all the shards of a model."""
    sizes: dict[str, int] = {}
    for shard in shards_of(path.name):
        sizes |= _read_tensors(path.with_name(shard))
    return sizes


def _read_tensors(path: Path) -> dict[str, int]:
    try:
        with path.open("rb") as file:
            _check_start(path, file.read(32))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                size, (starts, expected) = len(data), _Header(data).read()
    except OSError as error:
        raise ModelError(f"could not read {path}: {error.strerror}") from error
    except (struct.error, KeyError, OverflowError, RecursionError) as error:
        raise ModelError(f"{path} has a damaged or truncated header; download it again") from error
    if size < expected:
        raise ModelError(
            f"{path} is truncated: it has {size:,} of {expected:,} bytes; download it again"
        )
    # Each runs up to the next, which holds for types of tensor that `BLOCKS` lacks.
    bounds = itertools.pairwise([*sorted(starts), (size, "")])
    return {name: end - start for (start, name), (end, _) in bounds}


def _check_start(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    if path.suffix == ".safetensors":
        raise ModelError(f"{path} is only a part of a model; give its folder, {path.parent}")
    if not start.startswith(b"GGUF"):
        raise ModelError(f"{path} is not a GGUF file" if start else f"{path} is empty")
    if (version := _UINT32.unpack_from(start, 4)[0]) not in (2, 3):
        raise ModelError(f"{path} is GGUF version {version}; versions 2 and 3 can be read")


class _Header:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._position = 8  # past the magic and the version

    def read(self) -> tuple[list[tuple[int, str]], int]:
        """Return where each tensor starts, with its name, and where the last one ends."""
        tensors, keys = self._read(_UINT64), self._read(_UINT64)
        alignment = 32
        for _ in range(keys):
            key, kind = self._read_string(), self._read(_UINT32)
            if key == b"general.alignment":
                alignment = self._read(_UINT32) or alignment
            else:
                self._skip(kind, 1)
        spans = [self._read_tensor() for _ in range(tensors)]
        base = self._position + (-self._position % alignment if tensors else 0)
        starts = [(base + start, name) for name, start, _ in spans]
        return starts, base + max((end for _, _, end in spans), default=0)

    def _read_tensor(self) -> tuple[str, int, int]:
        name = self._read_string().decode(errors="replace")
        dimensions = self._read(_UINT32)
        if dimensions > 4:
            raise OverflowError("a tensor has at most four dimensions")
        weights = math.prod(self._read(_UINT64) for _ in range(dimensions))
        block_weights, block_bytes = BLOCKS.get(self._read(_UINT32), (1, 0))
        start = self._read(_UINT64)
        return name, start, start + weights // block_weights * block_bytes

    def _skip(self, kind: int, count: int) -> None:
        if kind == _STRING:
            # A vocabulary is some 100,000 strings, which makes this the one hot loop.
            data, position, unpack = self._data, self._position, _UINT64.unpack_from
            for _ in range(count):
                position += 8 + unpack(data, position)[0]
            self._position = position
        elif kind == _ARRAY:
            for _ in range(count):
                self._skip(self._read(_UINT32), self._read(_UINT64))
        else:
            self._position += _SCALAR_BYTES[kind] * count

    def _read(self, number: struct.Struct) -> int:
        value: int = number.unpack_from(self._data, self._position)[0]
        self._position += number.size
        return value

    def _read_string(self) -> bytes:
        """Step over a name, and return as much of it as tells one name from another."""
        length = self._read(_UINT64)
        start, self._position = self._position, self._position + length
        return self._data[start : start + min(length, 64)]

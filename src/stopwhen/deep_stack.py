"""Room for native code that recurses as deep as its input is long.

On a usual stack it would overflow, and that ends the process.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

#: Address space only, until it is used. Windows allows no more than the most.
_LEAST_MEGABYTES, _MOST_MEGABYTES = 16, 255

#: llama.cpp's `std::regex` takes about 500 bytes for a character, and llguidance less than 1,000.
_CHARACTERS_PER_MEGABYTE = 1_024

_STACK_SIZE_LOCK = threading.Lock()


def on_a_deep_stack(work: Callable[[], T], length: int) -> T:
    """Do some work on an input of this many characters."""
    megabytes = min(_LEAST_MEGABYTES + length // _CHARACTERS_PER_MEGABYTE, _MOST_MEGABYTES)
    with ThreadPoolExecutor(1, "stopwhen-deep") as executor:
        with _STACK_SIZE_LOCK:
            usual = threading.stack_size(megabytes << 20)
            try:
                result = executor.submit(work)
            finally:
                threading.stack_size(usual)
        return result.result()

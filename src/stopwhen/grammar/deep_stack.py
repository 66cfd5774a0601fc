"""Room for native code that recurses as deep as its input is long.

On a usual stack it would overflow, and that ends the process.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

#: Address space only, until it is used. Windows allows no more.
_MOST_MEGABYTES = 255

_STACK_SIZE_LOCK = threading.Lock()


def on_a_deep_stack(work: Callable[[], T], megabytes: int = _MOST_MEGABYTES) -> T:
    with ThreadPoolExecutor(1, "stopwhen-deep") as executor:
        with _STACK_SIZE_LOCK:
            usual = threading.stack_size(min(megabytes, _MOST_MEGABYTES) << 20)
            try:
                result = executor.submit(work)
            finally:
                threading.stack_size(usual)
        return result.result()

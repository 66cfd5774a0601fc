"""Moves a loaded model onto transparent huge pages, where Linux gives them only on request.

Each pass reads all the weights and much of the KV cache, which are far more small pages than the
TLB holds. llama.cpp neither asks for huge ones nor says where its buffers are. So this goes by the
process's own mappings, which makes it a thing for the server to do, and not for the library.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")

#: Linux 6.1 and later copy a range onto huge pages at once. Earlier ones refuse, at no cost.
_MADV_COLLAPSE = 25


def collapse_in_background() -> None:
    """Call `collapse` on a thread, since the copy can take a second for each gigabyte."""
    threading.Thread(target=collapse, name="stopwhen-huge-pages", daemon=True).start()


def collapse() -> None:
    """Put each stretch of private memory that is wholly resident on a huge page, if one is free.

    A stretch with holes is left alone, because the kernel would fill them.
    """
    if not (size := _size_on_request()):
        return
    libc = ctypes.CDLL(None)
    resident = ctypes.create_string_buffer(size // mmap.PAGESIZE)
    for start in _anonymous_stretches(size):
        stretch = ctypes.c_void_p(start), ctypes.c_size_t(size)
        if libc.mincore(*stretch, resident) == 0 and all(flags & 1 for flags in resident.raw):
            libc.madvise(*stretch, _MADV_COLLAPSE)


def _size_on_request() -> int | None:
    """The size of a huge page, unless the system's policy is to use them always, or never."""
    try:
        if "[madvise]" in (_SETTINGS / "enabled").read_text():
            return int((_SETTINGS / "hpage_pmd_size").read_text())
    except OSError:  # It is not Linux, or has no huge pages.
        pass
    return None


def _anonymous_stretches(size: int) -> Iterator[int]:
    """Where each aligned stretch of that size begins, outside the heap, the stack and files."""
    for mapping in psutil.Process().memory_maps(grouped=False):
        if mapping.path == "[anon]" and mapping.perms == "rw-p" and mapping.rss >= size:
            start, end = (int(address, 16) for address in mapping.addr.split("-"))
            yield from range(start + -start % size, end - size + 1, size)

"""Moves a loaded model onto transparent huge pages, where Linux gives them only on request.

Each pass reads all the weights and much of the KV cache, which are far more small pages than the
TLB holds. llama.cpp neither asks for huge ones nor says where its buffers are. So this goes by the
process's own mappings, which makes it a thing for the server to do, and not for the library.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")

#: The usual size. Some ARM systems have 512 MB, and to copy one of those would stall requests.
_HUGE_PAGE = 2**21

#: Linux 6.1 and later copy a range onto huge pages at once. Earlier ones refuse, at no cost.
_MADV_COLLAPSE = 25

#: The machine, or the process's cgroup, has no huge page to spare.
_NONE_LEFT = (errno.ENOMEM, errno.EBUSY)


def collapse_in_background() -> None:
    """Call `collapse` on a thread, since the copy can take a second for each gigabyte."""
    if _are_given_on_request():
        threading.Thread(target=collapse, name="stopwhen-huge-pages", daemon=True).start()


def collapse() -> None:
    """Put each stretch of private memory that is wholly resident on a huge page, while any is left.

    A stretch with holes is left alone, because the kernel would fill them.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    resident = ctypes.create_string_buffer(_HUGE_PAGE // mmap.PAGESIZE)
    for start in _anonymous_stretches():
        stretch = ctypes.c_void_p(start), ctypes.c_size_t(_HUGE_PAGE)
        if libc.mincore(*stretch, resident) or not all(flags & 1 for flags in resident.raw):
            continue
        if libc.madvise(*stretch, _MADV_COLLAPSE) and ctypes.get_errno() in _NONE_LEFT:
            return


def _are_given_on_request() -> bool:
    """The kernel would collapse pages whatever its settings say, so they are heeded here."""
    try:
        return (
            "[madvise]" in (_SETTINGS / "enabled").read_text()
            and "[never]" not in (_SETTINGS / "defrag").read_text()
            and int((_SETTINGS / "hpage_pmd_size").read_text()) == _HUGE_PAGE
        )
    except OSError:  # It is not Linux, or has no huge pages.
        return False


def _anonymous_stretches() -> Iterator[int]:
    """Where each aligned stretch of a huge page's size begins, outside the heap and files."""
    with contextlib.suppress(OSError, psutil.Error):  # A sandbox may hide the mappings.
        for mapping in psutil.Process().memory_maps(grouped=False):
            if mapping.path == "[anon]" and mapping.perms == "rw-p" and mapping.rss >= _HUGE_PAGE:
                start, end = (int(address, 16) for address in mapping.addr.split("-"))
                yield from range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE)

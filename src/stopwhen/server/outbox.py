"""Gathers the streamed bytes of one turn of the event loop, and writes them together.

Each write wakes a client and leaves the processor's caches cold, so it is much cheaper to make all
the chunks first. The chunks that one pass gives a reply then also share a system call.
"""

from __future__ import annotations

import asyncio

#: The most that waits for one connection. Past it, a writer has to meet the back-pressure.
_MOST_BYTES = 2**14


class Outbox:
    """Bytes that are written before any task that is woken after they were added."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Transport, bytes] = {}

    def add(self, transport: asyncio.Transport, data: bytes) -> bool:
        """Take some bytes, unless too many are waiting, and say whether it did."""
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        elif earlier := self._waiting.get(transport):
            if len(earlier) > _MOST_BYTES:
                return False
            data = earlier + data
        self._waiting[transport] = data
        return True

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for transport, data in waiting.items():
            # One that is closing still takes later writes while it drains, so it must get these.
            if not transport.is_closing() or transport.get_write_buffer_size():
                transport.write(data)

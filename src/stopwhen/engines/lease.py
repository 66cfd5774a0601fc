"""A claim on an engine's cache that lasts from one request to the next."""

from __future__ import annotations

from collections.abc import Callable


class Lease:
    """Links requests that follow one another, and begin with the same tokens.

    Until it has ended, an engine may keep the place of each request for the next.

    Attributes:
        ended: Whether no further request will come. Any thread may read this.
        on_end: What the engine wants called at that moment.
    """

    def __init__(self) -> None:
        self.ended = False
        self.on_end: Callable[[], object] | None = None

    def end(self) -> None:
        self.ended = True
        if self.on_end:
            self.on_end()

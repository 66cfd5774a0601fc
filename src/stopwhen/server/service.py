"""What all the requests to one server share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from stopwhen.engines import Engine
from stopwhen.errors import RequestError, busy
from stopwhen.params import Functions
from stopwhen.rules import Rule
from stopwhen.server import limits
from stopwhen.server.fields import UnknownParams
from stopwhen.server.gate import Gate
from stopwhen.server.heap import Heap
from stopwhen.server.metrics import Metrics
from stopwhen.server.occupancy import Occupancy
from stopwhen.server.uploads import Uploads


@dataclass(frozen=True)
class Settings:
    """What the operator decides.

    Attributes:
        api_keys: Any one of them lets a client in. With none, the server is open.
        functions: The only code that a request can name.
        stop_when: The rule for requests that give none.
        always: The rule for every request, which none can remove, outlast or read.
        max_tokens_cap: The most tokens that any choice may generate.
        cors: The origins whose pages may call the server.
        keep_alive: Seconds of silence after which a stream gets a comment.
        occupancy: The count of the choices in hand, which workers share.
        file_room: How many choices this process has the open files for.
    """

    api_keys: Sequence[str] = field(default=(), repr=False)
    functions: Functions = field(default_factory=dict)
    stop_when: Rule | None = None
    always: Rule | None = field(default=None, repr=False)
    max_tokens_cap: int | None = None
    unknown_params: UnknownParams = "refuse"
    cors: Sequence[str] = ()
    max_queue: int = limits.MAX_QUEUE
    keep_alive: float = 15
    occupancy: Occupancy = field(default_factory=Occupancy, repr=False)
    file_room: int = limits.MAX_CONNECTIONS


class Service:
    """The engine, with the queue in front of it and the budgets that requests share.

    Attributes:
        kept: The bytes that the large requests in hand are taken to hold.
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.metrics = Metrics(rule for rule in (settings.always, settings.stop_when) if rule)
        self.uploads = Uploads()
        self.gate = Gate()
        self.large_threads = ThreadPoolExecutor(limits.MAX_LARGE_THREADS, "stopwhen-large")
        self.dense_threads = ThreadPoolExecutor(limits.MAX_DENSE_THREADS, "stopwhen-dense")
        self.counting_thread = ThreadPoolExecutor(1, "stopwhen-counting")
        self.heap = Heap(lambda: not self._own_choices)
        self.kept = 0
        self._own_choices = 0

    @property
    def in_flight(self) -> int:
        """How many choices are running or waiting, in all the workers."""
        return self.settings.occupancy.total

    @contextmanager
    def admit(self, count: int) -> Iterator[None]:
        """Hold places in the queue for so many choices, or refuse at once."""
        most, room = self.settings.max_queue, self.settings.file_room
        if count > most:
            raise RequestError(f"{count} choices are more than the queue's {most} (MAX_QUEUE)")
        if self.in_flight + count > most:
            raise busy(f"the queue is full, at {most} choices (MAX_QUEUE)", "queue_full")
        if self._own_choices + count > room:
            fault = f"the limit on open files allows {room} choices at once (ulimit -n)"
            raise busy(fault, "queue_full") if count <= room else RequestError(fault)
        self._own_choices += count
        self.settings.occupancy.add(count)
        try:
            yield
        finally:
            self._own_choices -= count
            self.settings.occupancy.add(-count)

    @contextmanager
    def keep(self, size: int) -> Iterator[None]:
        """Hold so many bytes, or refuse at once. A request always leaves room for smaller ones."""
        most = limits.MAX_KEPT_BYTES
        needed = size + min(size, most // 8)
        if needed > most:
            fault = f"a copy of the prompt for each choice would take {size} bytes"
            raise RequestError(f"{fault}; ask for fewer (MAX_KEPT_BYTES)", param="n")
        if self.kept + needed > most:
            raise busy(f"large requests have filled their {most} bytes (MAX_KEPT_BYTES)")
        self.kept += size
        try:
            yield
        finally:
            self.kept -= size

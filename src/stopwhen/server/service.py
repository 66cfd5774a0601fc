"""What all the requests to one server share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from stopwhen.engines import Engine
from stopwhen.errors import EngineError, RequestError
from stopwhen.params import Functions
from stopwhen.rules import Rule
from stopwhen.server.limits import MAX_QUEUE
from stopwhen.server.metrics import Metrics


@dataclass(frozen=True)
class Settings:
    """What the operator decides.

    Attributes:
        functions: The only code that a request can name.
        stop_when: The rule for requests that give none.
        cors: The origins whose pages may call the server.
        keep_alive: Seconds of silence after which a stream gets a comment.
    """

    api_key: str | None = field(default=None, repr=False)
    functions: Functions = field(default_factory=dict)
    stop_when: Rule | None = None
    ignore_unknown_params: bool = False
    cors: Sequence[str] = ()
    max_queue: int = MAX_QUEUE
    keep_alive: float = 15


class Service:
    """The engine, with the queue in front of it.

    Attributes:
        in_flight: How many choices are running or waiting.
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.metrics = Metrics()
        self.in_flight = 0

    @contextmanager
    def admit(self, count: int) -> Iterator[None]:
        """Hold places in the queue for so many choices, or refuse at once."""
        most = self.settings.max_queue
        if count > most:
            raise RequestError(f"{count} choices are more than the queue's {most} (MAX_QUEUE)")
        if self.in_flight + count > most:
            fault = f"the queue is full, at {most} choices (MAX_QUEUE); try again shortly"
            raise EngineError(fault, code="queue_full", status=429)
        self.in_flight += count
        try:
            yield
        finally:
            self.in_flight -= count

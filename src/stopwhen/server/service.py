"""What all the requests to one server share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from stopwhen.engines import Engine
from stopwhen.errors import EngineError, RequestError
from stopwhen.params import Functions
from stopwhen.rules import Rule
from stopwhen.server.fields import UnknownParams
from stopwhen.server.limits import MAX_QUEUE
from stopwhen.server.metrics import Metrics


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
    """

    api_keys: Sequence[str] = field(default=(), repr=False)
    functions: Functions = field(default_factory=dict)
    stop_when: Rule | None = None
    always: Rule | None = field(default=None, repr=False)
    max_tokens_cap: int | None = None
    unknown_params: UnknownParams = "refuse"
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
        self.metrics = Metrics(rule for rule in (settings.always, settings.stop_when) if rule)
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

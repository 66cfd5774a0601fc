"""What the server counts, and the one line that it logs for each request. Neither has any text."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram

from stopwhen.engines.protocol import Status
from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Chunk, Usage

logger = logging.getLogger("stopwhen.requests")

#: nginx's status for a client that left first.
CLIENT_LEFT = 499
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


@dataclass
class RequestRecord:
    """What is known of one request, for its metrics and its line in the log."""

    route: str
    arrived: float = field(default_factory=time.monotonic)
    status: int = CLIENT_LEFT
    first_token: float | None = None
    usage: Usage = field(default_factory=Usage)
    endings: list[Chunk] = field(default_factory=list)
    fault: str | None = None

    def note(self, chunks: Iterable[Chunk]) -> None:
        if self.first_token is None:
            self.first_token = time.monotonic() - self.arrived
        self.endings += (chunk for chunk in chunks if chunk.finish_reason)

    def fail(self, error: Exception) -> None:
        # Not the message, which may quote the request.
        self.status, self.fault = error.status if isinstance(error, StopwhenError) else 500, "error"


class Metrics:
    """The Prometheus metrics of one server."""

    def __init__(self) -> None:
        registry = self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="stopwhen", registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, (), "stopwhen", registry=registry, buckets=_SECONDS)

        self._requests = counter("requests", "Requests that have ended.", "route", "status")
        self._tokens = counter("tokens", "Tokens of requests that have ended.", "kind")
        self._choices = counter("choices", "Choices that were finished.", "finish_reason")
        self._stops = counter("stops", "Choices that a rule ended.", "rule")
        self._loops = counter("loops", "Loops that were found, and stopped or recovered from.")
        self._recoveries = counter("recoveries", "Times that a reply went back out of a loop.")
        self._first_token = seconds("time_to_first_token_seconds", "From arrival to first output.")
        self._duration = seconds("request_duration_seconds", "From arrival to the end.")
        self._queue = Gauge("stopwhen_queue", "Choices in hand.", ["state"], registry=registry)

    @contextmanager
    def recording(self, route: str) -> Iterator[RequestRecord]:
        """The span of one request, which is counted and logged however it ends."""
        record = RequestRecord(route)
        try:
            yield record
        except Exception as error:
            record.fail(error)
            raise
        finally:
            self._count(record)

    def _count(self, record: RequestRecord) -> None:
        usage, seconds = record.usage, time.monotonic() - record.arrived
        self._requests.labels(record.route, record.status).inc()
        self._tokens.labels("prompt").inc(usage.prompt_tokens)
        self._tokens.labels("cached").inc(usage.cached_tokens)
        self._tokens.labels("completion").inc(usage.completion_tokens)
        self._tokens.labels("reasoning").inc(usage.reasoning_tokens)
        if record.first_token is not None:
            self._first_token.observe(record.first_token)
            self._duration.observe(seconds)
        outcomes = set()
        for ending in record.endings:
            rule = ending.stopped_by and ending.stopped_by.rule
            outcomes.add(rule or str(ending.finish_reason))
            self._choices.labels(ending.finish_reason).inc()
            self._recoveries.inc(ending.recoveries)
            self._loops.inc(ending.recoveries + (rule == "loop"))
            if rule:
                self._stops.labels(rule).inc()
        logger.info(
            "%s %d %.3fs prompt=%d cached=%d completion=%d ended=%s",
            *(record.route, record.status, seconds),
            *(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens),
            record.fault or ",".join(sorted(outcomes)) or "cancelled",
        )

    def render(self, in_flight: int, status: Status) -> bytes:
        self._queue.labels("running").set(max(status.running, in_flight - status.waiting))
        self._queue.labels("waiting").set(status.waiting)
        return prometheus.generate_latest(self._registry)

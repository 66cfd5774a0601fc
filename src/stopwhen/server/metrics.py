"""What the server counts. No label has a request's text, or more than a few values."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import prometheus_client as prometheus
import psutil
from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from stopwhen.engines.protocol import Status
from stopwhen.generation.replies import Chunk
from stopwhen.rules import Rule
from stopwhen.server import limits, log
from stopwhen.server.log import RequestRecord

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class BoundedLabel:
    """A label whose values clients choose. Once it has its fill, new ones count as `other`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._seen = {"", *reserved}

    def __call__(self, value: str | None) -> str:
        value = value or ""
        fits = len(value) <= limits.MAX_LABEL_LENGTH and value.isprintable()
        if fits and len(self._seen) <= limits.MAX_LABEL_VALUES:
            self._seen.add(value)
        return value if value in self._seen else "other"


class Metrics:
    """The Prometheus metrics of one server.

    Args:
        rules: The operator's, whose names keep their labels whatever clients send.
    """

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        registry = self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="stopwhen", registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, (), "stopwhen", registry=registry, buckets=_SECONDS)

        self._requests = counter("requests", "Requests that have ended.", "route", "status")
        self._tokens = counter("tokens", "Tokens of requests that have ended.", "kind")
        self._models = counter("model_tokens", "The same tokens, by model.", "model", "kind")
        self._choices = counter("choices", "Choices that were finished.", "finish_reason")
        self._stops = counter("stops", "Choices that a rule ended.", "rule")
        self._actions = counter("actions", "Times that a rule acted.", "action", "name", "rule")
        self._loops = counter("loops", "Loops that were found, and stopped or recovered from.")
        self._recoveries = counter("recoveries", "Times that a reply went back out of a loop.")
        self._votes = counter("votes", "Votes that were held.", "settled")
        self._ballots = counter("vote_samples", "Samples that were counted in those votes.")
        self._first_token = seconds("time_to_first_token_seconds", "From arrival to first output.")
        self._duration = seconds("request_duration_seconds", "From arrival to the end.")
        names = [each.name for rule in rules for each in rule.walk() if each.name]
        self._rule_names, self._model_names = BoundedLabel(names), BoundedLabel()

    @contextmanager
    def recording(self, route: str) -> Iterator[RequestRecord]:
        """The span of one request, which is counted and logged however it ends."""
        record = log.this_request()
        record.route = route
        try:
            yield record
        except Exception as error:
            record.fail(error)
            raise
        finally:
            self.count(record)

    def count(self, record: RequestRecord) -> None:
        """Count and log a request that has ended."""
        usage, seconds = record.usage, time.monotonic() - record.arrived
        self._requests.labels(record.route, record.status).inc()
        for kind in ("prompt", "cached", "completion", "reasoning"):
            tokens = getattr(usage, f"{kind}_tokens")
            self._tokens.labels(kind).inc(tokens)
            if tokens:  # So a model that the server refused takes no label.
                self._models.labels(self._model_names(record.model), kind).inc(tokens)
        if record.first_token is not None:
            self._first_token.observe(record.first_token)
            self._duration.observe(seconds)
        for ending in record.endings:
            self._count_choice(ending)
        log.write(record, seconds)

    def _count_choice(self, ending: Chunk) -> None:
        self._choices.labels(ending.finish_reason).inc()
        self._recoveries.inc(ending.recoveries)
        self._loops.inc(ending.recoveries)
        for each in ending.actions:
            self._actions.labels(each.action, self._rule_names(each.name), each.rule).inc()
        if stop := ending.stopped_by:
            self._stops.labels(stop.rule).inc()
            self._actions.labels("stop", self._rule_names(stop.name), stop.rule).inc()
            self._loops.inc(stop.rule == "loop")
        if vote := ending.vote:
            self._votes.labels(str(vote.settled).lower()).inc()
            self._ballots.inc(sum(vote.counts.values()))

    def render(self, in_flight: int, status: Status, *, of_workers: bool = False) -> bytes:
        """The report: of this process, or `of_workers`, summed from the files that each keeps."""
        queue = GaugeMetricFamily("stopwhen_queue", "Choices in hand.", labels=["state"])
        queue.add_metric(["running"], max(status.running, in_flight - status.waiting))
        queue.add_metric(["waiting"], status.waiting)
        if of_workers:
            counted = [*_all_processes(), *MultiProcessCollector(None).collect()]  # type: ignore[no-untyped-call]
        else:
            counted = list(self._registry.collect())
        return prometheus.generate_latest(_Report([*counted, queue]))


class _Report(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _all_processes() -> Iterable[Metric]:
    """The `process_` metrics of a worker's parent and all its children together."""
    parent = psutil.Process(os.getppid())
    totals: dict[str, Metric] = {}
    for process in (parent, *parent.children()):
        collector = prometheus.ProcessCollector(pid=partial(int, process.pid), registry=None)
        for metric in collector.collect():
            total = totals.setdefault(metric.name, metric)
            if total is not metric and metric.name != "process_start_time_seconds":
                (so_far,), (more,) = total.samples, metric.samples
                total.samples = [so_far._replace(value=so_far.value + more.value)]
    return totals.values()

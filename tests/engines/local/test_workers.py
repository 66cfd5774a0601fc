"""Which jobs are given a thread to sample on."""

import itertools
import threading
from types import SimpleNamespace

import pytest

from stopwhen.engines.local import workers
from stopwhen.engines.protocol import Step


@pytest.mark.parametrize(
    ("wall", "processor", "threaded"),
    [(0, 0, [False] * 4), (1, 0, [False] * 4), (1, 1, [True] * 4)],
    ids=["quick", "only kept waiting", "slow"],
)
def test_only_processor_time_earns_a_thread(monkeypatch, wall, processor, threaded):
    clocks = {"perf_counter": wall, "thread_time": processor}
    ticking = {name: itertools.count(0, tick).__next__ for name, tick in clocks.items()}
    monkeypatch.setattr(workers, "time", SimpleNamespace(**ticking))
    job = SimpleNamespace(may_be_slow=False)
    stream = SimpleNamespace(job=job, cancelled=False, has_thread=False)
    pool, found = workers.Workers(1, threading.Event()), []
    for _ in threaded:
        pool.start(stream, iter([Step()]))
        assert pool.collect(60) == [(stream, [Step()], None)]
        found.append(stream.has_thread)
    pool.close()
    assert found == threaded

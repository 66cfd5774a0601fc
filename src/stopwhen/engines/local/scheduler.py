"""The step loop: one thread that batches every running job into each pass of the model."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Hashable

from stopwhen.engines.lease import Lease
from stopwhen.engines.local.batch import break_even, schedule
from stopwhen.engines.local.fair_queue import FairQueue
from stopwhen.engines.local.job import Job
from stopwhen.engines.local.limits import MAX_IDLE_SLOT_SECONDS, MAX_RESERVED_SECONDS
from stopwhen.engines.local.runner import Logits, Runner
from stopwhen.engines.local.slots import MIN_SHARED_PREFIX, Slot, Slots, common_prefix_length
from stopwhen.engines.local.stream import JobOutput, JobStream
from stopwhen.engines.local.workers import Workers, reported
from stopwhen.engines.protocol import Status
from stopwhen.errors import EngineError

logger = logging.getLogger("stopwhen")

#: Seconds that a pass waits for a job that samples on a thread, if the last pass took less.
_LEAST_PATIENCE = 0.001


class Scheduler:
    """A continuous-batching scheduler: one job for each slot.

    A free slot goes to the owner that has fewest, and otherwise to each in turn. An owner
    with most of the slots gives one up to an owner with none.

    A job that is slow to sample, as under a costly grammar, is waited for only as long as a pass
    takes. The others then go on without it.

    A job whose reader has gone quiet is preempted when its slot is needed, and rejoins the head of
    its line once it is asked for more. Otherwise readers that wait on queued requests, such as
    stop functions that consult the same model, would wait for ever.

    A job with a lease leaves its slot reserved for a moment. The lease's next job takes it ahead
    of the queue, and so finds its tokens still in the cache.

    Attributes:
        sampled: How many tokens have been generated, whether or not anybody read them.
    """

    def __init__(self, runner: Runner) -> None:
        self.sampled = 0
        self._runner = runner
        self._slots = Slots(runner)
        self._waiting = FairQueue()
        self._running: dict[JobStream, Slot] = {}
        self._preempted: list[JobStream] = []
        self._reserved: dict[Lease, tuple[Slot, float]] = {}
        self._outputs: list[tuple[JobStream, JobOutput]] = []
        self._fault: str | None = None
        self._closed = False
        self._lock = threading.Lock()  # so that no job is queued once it is closed
        self._wake = threading.Event()
        self._workers = Workers(runner.slots, self._wake)
        self._thread = threading.Thread(target=self._run, name="stopwhen-steps", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> JobStream:
        stream = JobStream(job, self._wake)
        if job.lease:
            job.lease.on_end = self._wake.set
        with self._lock:
            if self._closed:
                raise EngineError("the engine is closed")
            self._waiting.add(stream)
        self._wake.set()
        return stream

    def abort(self, stream: JobStream) -> None:
        """End a job, wherever it has got to."""
        stream.cancel()
        self._waiting.remove(stream)

    def status(self) -> Status:
        waiting = len(self._waiting.streams()) + len(self._preempted)
        return Status(len(self._running), waiting, self._fault)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closed:
            try:
                worked = self._step()
            except Exception as error:
                logger.exception("the engine failed")
                self._fault, worked = f"the engine failed: {error}", True
                self._fail_running(self._fault)
            if self._outputs:
                self._send()
            if not worked:
                patience = MAX_RESERVED_SECONDS if self._reserved else MAX_IDLE_SLOT_SECONDS
                self._wake.wait(patience / 4 if self._waiting else None)
                self._wake.clear()  # Only here: while it stays set, readers need not set it.
        self._workers.close()
        self._fail_running("the engine was closed")
        for stream in (*self._waiting.streams(), *self._preempted):
            self._outputs.append((stream, EngineError("the engine was closed")))
        self._send()

    def _step(self) -> bool:
        if self._workers.has_work:
            self._collect(None)
        for stream in [each for each in self._running if each.cancelled and not each.busy]:
            self._reserve(stream)
        if self._preempted:
            self._requeue()
        if self._reserved:
            self._resume()
        if self._waiting:
            self._admit()
        if self._workers.has_work:
            self._collect(_LEAST_PATIENCE)
        if not (batch := schedule(self._running, self._runner.context)):
            return False
        began = time.monotonic()
        results = self._runner.run(list(batch.values()))
        took, least, self._fault = time.monotonic() - began, break_even(len(batch)), None
        for (stream, entry), rows in zip(batch.items(), results, strict=True):
            slot, job = self._running[stream], stream.job
            self._slots.extend(slot, entry.tokens)
            if stream.cancelled or not entry.wanted:
                continue
            if entry.wanted == 1 and self._advance_plainly(stream, rows, least):
                continue
            slot.drafted = max(0, len(slot.tokens) - len(job.tokens))
            rows = rows.copy() if stream.has_thread else rows  # The next pass overwrites them.
            self._workers.start(stream, job.advance(entry, rows, least))
        if self._workers.has_work:
            self._collect(None)
        if self._workers.has_work:
            self._collect(max(took, _LEAST_PATIENCE))
        return True

    def _advance_plainly(self, stream: JobStream, rows: Logits, least: float) -> bool:
        """Try a job's fast path, which needs no worker, and say whether that has dealt with it."""
        try:
            if not (steps := stream.job.advance_plainly(rows, least)):
                return False
        except Exception as error:
            self._outputs.append((stream, reported(error)))
            self._release(stream)
            return True
        self.sampled += 1
        self._outputs.append((stream, steps))
        if stream.job.done:
            self._reserve(stream)
        return True

    def _collect(self, patience: float | None) -> None:
        """Pass on the steps that jobs have made, and free the slots of those that are over."""
        for stream, steps, error in self._workers.collect(patience):
            job = stream.job
            for step in steps:
                self.sampled += step.tokens
            if steps:
                self._outputs.append((stream, steps))
            if error:
                self._outputs.append((stream, error))
            if not (slot := self._running.get(stream)):  # It has lost its slot meanwhile.
                if job.done or error:
                    stream.cancel()  # So that it does not queue for another.
            elif error:
                self._release(stream)
            elif job.done:
                self._reserve(stream)
            elif slot.drafted:
                self._slots.judge(slot, job.tokens)
        self._send()

    def _admit(self) -> None:
        while self._waiting:
            held = Counter(stream.job.owner for stream in self._running)
            heads = self._waiting.heads(held)
            if not (stream := next((e for e in heads if not self._should_wait(e.job)), None)):
                return
            if not (self._has_free_slot() or self._free_idle() or self._make_way(stream, held)):
                return
            if self._waiting.remove(stream):  # Or else it was aborted meanwhile.
                self._start(stream)

    def _resume(self) -> None:
        """Free each reserved slot whose lease has ended, or hand it to the lease's next job."""
        for lease in list(self._reserved):
            if (stream := self._waiting.holder_of(lease)) and not self._waiting.remove(stream):
                continue
            if stream or lease.ended:
                slot, _ = self._reserved.pop(lease)
                self._slots.release(slot)
            if stream:
                self._start(stream)

    def _start(self, stream: JobStream) -> None:
        job = stream.job
        try:
            slot = self._slots.take(job.tokens, reuse=job.reuses_cache)
        except Exception as error:
            self._outputs.append((stream, EngineError(f"the engine failed: {error}")))
            raise
        self._running[stream] = slot
        if not job.has_begun:
            self._workers.start(stream, job.begin(len(slot.tokens), break_even(len(self._running))))

    def _has_free_slot(self) -> bool:
        return len(self._running) + len(self._reserved) < self._runner.slots

    def _free_idle(self) -> bool:
        """Take a slot that has long waited for its reader or its next job, if there is one."""
        now = time.monotonic()
        long_ago = now - MAX_IDLE_SLOT_SECONDS
        for lease, (slot, since) in self._reserved.items():
            if since < now - MAX_RESERVED_SECONDS:
                del self._reserved[lease]
                self._slots.release(slot)
                return True
        for stream in self._running:
            if not (stream.ready or stream.busy) and (stream.last_sent or now) < long_ago:
                self._preempt(stream)
                return True
        return False

    def _make_way(self, newcomer: JobStream, held: Counter[Hashable]) -> bool:
        """For an owner with no slot, take one from an owner that has most of them."""
        if held[newcomer.job.owner]:
            return False
        most = max(1, self._runner.slots // 2)
        theirs = [each for each in self._running if held[each.job.owner] > most]
        if not theirs:
            return False
        self._waiting.hold_to(theirs[0].job.owner, len(theirs) - 1)
        # The shortest has least to read again.
        self._preempt(min(theirs, key=lambda each: (each.busy, len(each.job.tokens))))
        return True

    def _preempt(self, stream: JobStream) -> None:
        self._preempted.append(stream)
        self._release(stream)

    def _requeue(self) -> None:
        for stream in [each for each in self._preempted if each.ready or each.cancelled]:
            self._preempted.remove(stream)
            if not stream.cancelled:
                self._waiting.add(stream, first=True)

    def _should_wait(self, job: Job) -> bool:
        """Whether this job's own slot is about to be free, or much of its prompt to be read."""
        leaving = (stream.job.lease for stream in self._running if stream.cancelled)
        if job.lease and (job.lease in self._reserved or job.lease in leaving):
            return True
        return job.reuses_cache and any(
            (stream.ready or stream.busy)
            and len(stream.job.tokens) - len(slot.tokens) >= MIN_SHARED_PREFIX
            and common_prefix_length(stream.job.tokens, job.tokens) - len(slot.tokens)
            >= MIN_SHARED_PREFIX
            for stream, slot in self._running.items()
        )

    def _reserve(self, stream: JobStream) -> None:
        """Keep the slot of a job that is over, if another may come for it."""
        lease = stream.job.lease
        if lease and not lease.ended and lease not in self._reserved:
            self._reserved[lease] = self._vacate(stream), time.monotonic()
        else:
            self._release(stream)

    def _release(self, stream: JobStream) -> None:
        self._slots.release(self._vacate(stream))

    def _vacate(self, stream: JobStream) -> Slot:
        stream.job.leave_slot()
        return self._running.pop(stream)

    def _fail_running(self, reason: str) -> None:
        for stream, slot in list(self._running.items()):
            slot.forget()
            self._outputs.append((stream, EngineError(reason)))
            self._release(stream)

    def _send(self) -> None:
        outputs, self._outputs = self._outputs, []
        JobStream.send(outputs)

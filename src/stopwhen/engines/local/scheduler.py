"""The step loop: one thread that batches every running job into each pass of the model."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from stopwhen.engines.lease import Lease
from stopwhen.engines.local.job import Job
from stopwhen.engines.local.limits import MAX_IDLE_SLOT_SECONDS, MAX_RESERVED_SECONDS
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, BatchEntry, Logits, Runner
from stopwhen.engines.local.slots import MIN_SHARED_PREFIX, Slot, Slots, common_prefix_length
from stopwhen.engines.local.stream import JobOutput, JobStream
from stopwhen.engines.protocol import Status, Step
from stopwhen.errors import EngineError, StopwhenError

logger = logging.getLogger("stopwhen")


class Scheduler:
    """A continuous-batching scheduler: first come, first served, one job for each slot.

    A job whose reader has gone quiet is preempted when its slot is needed, and rejoins the head of
    the queue once it is asked for more. Otherwise readers that wait on queued requests, such as
    stop functions that consult the same model, would wait for ever.

    A job with a lease leaves its slot reserved for a moment. The lease's next job takes it ahead
    of the queue, and so finds its tokens still in the cache.

    Attributes:
        sampled: How many tokens have been sampled, whether or not anybody read them.
    """

    def __init__(self, runner: Runner) -> None:
        self.sampled = 0
        self._runner = runner
        self._slots = Slots(runner)
        self._waiting: deque[JobStream] = deque()
        self._running: dict[JobStream, Slot] = {}
        self._preempted: list[JobStream] = []
        self._reserved: dict[Lease, tuple[Slot, float]] = {}
        self._outputs: list[tuple[JobStream, JobOutput]] = []
        self._fault: str | None = None
        self._closed = False
        self._lock = threading.Lock()  # guards _waiting and _closed
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stopwhen-steps", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> JobStream:
        stream = JobStream(job, self._wake)
        if job.lease:
            job.lease.on_end = self._wake.set
        with self._lock:
            if self._closed:
                raise EngineError("the engine is closed")
            self._waiting.append(stream)
        self._wake.set()
        return stream

    def abort(self, stream: JobStream) -> None:
        """End a job, wherever it has got to."""
        stream.cancel()
        with self._lock:
            if stream in self._waiting:
                self._waiting.remove(stream)

    def status(self) -> Status:
        return Status(len(self._running), len(self._waiting) + len(self._preempted), self._fault)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while True:
            self._wake.clear()  # First, so that no wake-up is lost between a check and the wait.
            if self._closed:
                break
            try:
                worked = self._step()
            except Exception as error:
                logger.exception("the engine failed")
                self._fault, worked = f"the engine failed: {error}", True
                self._fail_running(self._fault)
            self._send()
            if not worked:
                patience = MAX_RESERVED_SECONDS if self._reserved else MAX_IDLE_SLOT_SECONDS
                self._wake.wait(patience / 4 if self._waiting else None)
        self._fail_running("the engine was closed")
        for stream in (*self._waiting, *self._preempted):
            self._outputs.append((stream, EngineError("the engine was closed")))
        self._send()

    def _step(self) -> bool:
        for stream in [stream for stream in self._running if stream.cancelled]:
            self._reserve(stream)
        if self._preempted:
            self._requeue()
        if self._reserved:
            self._resume()
        self._admit()
        self._send()
        batch = self._schedule()
        if not batch:
            return False
        results = self._runner.run(list(batch.values()))
        self._fault = None
        for (stream, entry), rows in zip(batch.items(), results, strict=True):
            self._slots.extend(self._running[stream], entry.tokens)
            if entry.wanted and not stream.cancelled:
                self._run_isolated(stream, self._advance, stream, entry, rows)
        return True

    def _admit(self) -> None:
        while self._waiting and (self._has_free_slot() or self._preempt_one()):
            with self._lock:
                if not self._waiting or self._should_wait(self._waiting[0].job):
                    return
                stream = self._waiting.popleft()
            self._start(stream)

    def _resume(self) -> None:
        """Free each reserved slot whose lease has ended, or hand it to the lease's next job."""
        for lease in list(self._reserved):
            with self._lock:
                if stream := next((s for s in self._waiting if s.job.lease is lease), None):
                    self._waiting.remove(stream)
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
        if stream.last_sent is None:
            self._run_isolated(stream, job.begin, len(slot.tokens))

    def _has_free_slot(self) -> bool:
        return len(self._running) + len(self._reserved) < self._runner.slots

    def _preempt_one(self) -> bool:
        """Take a slot that has long waited for its reader or its next job, if there is one."""
        now = time.monotonic()
        long_ago = now - MAX_IDLE_SLOT_SECONDS
        for lease, (slot, since) in self._reserved.items():
            if since < now - MAX_RESERVED_SECONDS:
                del self._reserved[lease]
                self._slots.release(slot)
                return True
        for stream in self._running:
            if not stream.ready and stream.last_sent is not None and stream.last_sent < long_ago:
                self._preempted.append(stream)
                self._release(stream)
                return True
        return False

    def _requeue(self) -> None:
        for stream in [each for each in self._preempted if each.ready or each.cancelled]:
            with self._lock:
                self._preempted.remove(stream)
                if not stream.cancelled:
                    self._waiting.appendleft(stream)

    def _should_wait(self, job: Job) -> bool:
        """Whether this job's own slot is about to be free, or much of its prompt to be read."""
        leaving = (stream.job.lease for stream in self._running if stream.cancelled)
        if job.lease and (job.lease in self._reserved or job.lease in leaving):
            return True
        return job.reuses_cache and any(
            stream.ready
            and len(stream.job.tokens) - len(slot.tokens) >= MIN_SHARED_PREFIX
            and common_prefix_length(stream.job.tokens, job.tokens) - len(slot.tokens)
            >= MIN_SHARED_PREFIX
            for stream, slot in self._running.items()
        )

    def _schedule(self) -> dict[JobStream, BatchEntry]:
        """Build a batch: a token for each decoding job, then chunked prefill, oldest first."""
        unread = {
            stream: stream.job.tokens[len(slot.tokens) :]
            for stream, slot in self._running.items()
            if stream.ready
        }
        batch = {}
        room, scored_room = BATCH_TOKENS, SCORED_TOKENS
        for stream in sorted(unread, key=lambda stream: len(unread[stream]) >= MIN_SHARED_PREFIX):
            tokens, slot = unread[stream], self._running[stream]
            count = min(slot.next_pass(len(tokens)), room)
            if stream.job.scoring and len(tokens) > 1:
                count = wanted = min(count, scored_room)
                scored_room -= count
            else:
                wanted = int(count == len(tokens))
            if count:
                batch[stream] = BatchEntry(slot.number, len(slot.tokens), tokens[:count], wanted)
                room -= count
        return batch

    def _advance(self, stream: JobStream, entry: BatchEntry, rows: Logits) -> list[Step]:
        job = stream.job
        if job.scoring:
            job.read(rows, entry.position)
        if entry.position + len(entry.tokens) < len(job.tokens):
            return []
        self.sampled += 1
        return job.advance(rows[-1])

    def _run_isolated(
        self, stream: JobStream, act: Callable[..., list[Step]], *arguments: object
    ) -> None:
        """Do a job's own work, so that a failure ends that job alone."""
        output: JobOutput
        try:
            output = act(*arguments)
        except StopwhenError as error:
            output = error
        except Exception as error:
            logger.exception("a request failed in the step loop")
            output = StopwhenError(f"sampling failed: {error}")
        if output:
            self._outputs.append((stream, output))
        if isinstance(output, StopwhenError):
            self._release(stream)
        elif stream.job.done:
            self._reserve(stream)

    def _reserve(self, stream: JobStream) -> None:
        """Keep the slot of a job that is over, if another may come for it."""
        lease = stream.job.lease
        if lease and not lease.ended and lease not in self._reserved:
            self._reserved[lease] = self._running.pop(stream), time.monotonic()
        else:
            self._release(stream)

    def _release(self, stream: JobStream) -> None:
        self._slots.release(self._running.pop(stream))

    def _fail_running(self, reason: str) -> None:
        for stream, slot in list(self._running.items()):
            slot.forget()
            self._outputs.append((stream, EngineError(reason)))
            self._release(stream)

    def _send(self) -> None:
        JobStream.send(self._outputs)
        self._outputs.clear()

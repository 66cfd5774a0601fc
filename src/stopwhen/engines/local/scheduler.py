"""The step loop: one thread that batches every running job into each pass of the model."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from stopwhen.engines.local.job import Job
from stopwhen.engines.local.limits import MAX_IDLE_SLOT_SECONDS
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, Logits, Runner, Work
from stopwhen.engines.local.slots import WORTH_SHARING, Slot, Slots, shared_length
from stopwhen.engines.local.ticket import Parcel, Ticket
from stopwhen.engines.protocol import Status, Step
from stopwhen.errors import EngineError, StopwhenError

logger = logging.getLogger("stopwhen")


class Scheduler:
    """Runs jobs in order of arrival, as many at once as the runner has slots.

    A job whose reader has gone quiet is parked when its slot is needed, and rejoins the head of the
    queue once it is asked for more. Otherwise readers that wait on queued requests, such as stop
    functions that consult the same model, would wait for ever.

    Attributes:
        sampled: How many tokens have been sampled, whether or not anybody read them.
    """

    def __init__(self, runner: Runner) -> None:
        self.sampled = 0
        self._runner = runner
        self._slots = Slots(runner)
        self._waiting: deque[Ticket] = deque()
        self._running: dict[Ticket, Slot] = {}
        self._parked: list[Ticket] = []
        self._outbox: list[tuple[Ticket, Parcel]] = []
        self._fault: str | None = None
        self._closed = False
        self._lock = threading.Lock()  # guards _waiting and _closed
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stopwhen-steps", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> Ticket:
        ticket = Ticket(job, self._wake)
        with self._lock:
            if self._closed:
                raise EngineError("the engine is closed")
            self._waiting.append(ticket)
        self._wake.set()
        return ticket

    def withdraw(self, ticket: Ticket) -> None:
        """End a job, wherever it has got to."""
        ticket.cancel()
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)

    def status(self) -> Status:
        return Status(len(self._running), len(self._waiting) + len(self._parked), self._fault)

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
                self._wake.wait(MAX_IDLE_SLOT_SECONDS / 4 if self._waiting else None)
        self._fail_running("the engine was closed")
        for ticket in (*self._waiting, *self._parked):
            self._outbox.append((ticket, EngineError("the engine was closed")))
        self._send()

    def _step(self) -> bool:
        for ticket in [ticket for ticket in self._running if ticket.cancelled]:
            self._retire(ticket)
        if self._parked:
            self._unpark()
        self._admit()
        self._send()
        batch = self._plan()
        if not batch:
            return False
        results = self._runner.run(list(batch.values()))
        self._fault = None
        for (ticket, work), rows in zip(batch.items(), results, strict=True):
            self._running[ticket].tokens += work.tokens
            if work.wanted and not ticket.cancelled:
                self._attempt(ticket, self._advance, ticket, work, rows)
        return True

    def _admit(self) -> None:
        while self._waiting and (len(self._running) < self._runner.slots or self._park_one()):
            with self._lock:
                if not self._waiting or self._should_wait(self._waiting[0].job):
                    return
                ticket = self._waiting.popleft()
            job = ticket.job
            try:
                # The last token is read again even if it is cached, for the logits that follow it.
                slot = self._slots.take(job.tokens[:-1] if job.reuses_cache else [])
            except Exception as error:
                self._outbox.append((ticket, EngineError(f"the engine failed: {error}")))
                raise
            self._running[ticket] = slot
            if ticket.last_sent is None:
                self._attempt(ticket, job.begin, len(slot.tokens))

    def _park_one(self) -> bool:
        """Take the slot of a job that has long been waiting for its reader, if there is one."""
        long_ago = time.monotonic() - MAX_IDLE_SLOT_SECONDS
        for ticket in self._running:
            if not ticket.ready and ticket.last_sent is not None and ticket.last_sent < long_ago:
                self._parked.append(ticket)
                self._retire(ticket)
                return True
        return False

    def _unpark(self) -> None:
        for ticket in [each for each in self._parked if each.ready or each.cancelled]:
            with self._lock:
                self._parked.remove(ticket)
                if not ticket.cancelled:
                    self._waiting.appendleft(ticket)

    def _should_wait(self, job: Job) -> bool:
        """Whether a running job is about to read much of this prompt, which can then be copied."""
        return job.reuses_cache and any(
            ticket.ready
            and len(ticket.job.tokens) - len(slot.tokens) >= WORTH_SHARING
            and shared_length(ticket.job.tokens, job.tokens) - len(slot.tokens) >= WORTH_SHARING
            for ticket, slot in self._running.items()
        )

    def _plan(self) -> dict[Ticket, Work]:
        """Give each generating job its token, and the rest of the pass to the oldest prompts."""
        unread = {
            ticket: ticket.job.tokens[len(slot.tokens) :]
            for ticket, slot in self._running.items()
            if ticket.ready
        }
        batch = {}
        room, scored_room = BATCH_TOKENS, SCORED_TOKENS
        for ticket in sorted(unread, key=lambda ticket: len(unread[ticket]) >= WORTH_SHARING):
            tokens, slot = unread[ticket], self._running[ticket]
            if ticket.job.scoring and len(tokens) > 1:
                count = wanted = min(len(tokens), room, scored_room)
                scored_room -= count
            else:
                count = min(len(tokens), room)
                wanted = int(count == len(tokens))
            if count:
                batch[ticket] = Work(slot.number, len(slot.tokens), tokens[:count], wanted)
                room -= count
        return batch

    def _advance(self, ticket: Ticket, work: Work, rows: Logits) -> list[Step]:
        job = ticket.job
        if job.scoring:
            job.read(rows, work.position)
        if work.position + len(work.tokens) < len(job.tokens):
            return []
        self.sampled += 1
        return job.advance(rows[-1])

    def _attempt(self, ticket: Ticket, act: Callable[..., list[Step]], *arguments: object) -> None:
        """Do a job's own work, so that a failure ends that job alone."""
        parcel: Parcel
        try:
            parcel = act(*arguments)
        except StopwhenError as error:
            parcel = error
        except Exception as error:
            logger.exception("a request failed in the step loop")
            parcel = StopwhenError(f"sampling failed: {error}")
        if parcel:
            self._outbox.append((ticket, parcel))
        if ticket.job.done or isinstance(parcel, StopwhenError):
            self._retire(ticket)

    def _retire(self, ticket: Ticket) -> None:
        self._slots.release(self._running.pop(ticket))

    def _fail_running(self, reason: str) -> None:
        for ticket, slot in list(self._running.items()):
            slot.tokens.clear()  # What the runner holds is unknown, so none of it is reused.
            self._outbox.append((ticket, EngineError(reason)))
            self._retire(ticket)

    def _send(self) -> None:
        Ticket.send(self._outbox)
        self._outbox.clear()

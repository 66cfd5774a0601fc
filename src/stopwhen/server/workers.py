"""Runs several processes that serve on one socket, and replaces any that dies."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, TypeAlias

from stopwhen.engines import Engine
from stopwhen.errors import StopwhenError
from stopwhen.server import limits, listening
from stopwhen.server.occupancy import Occupancy
from stopwhen.server.service import Settings

logger = logging.getLogger("stopwhen")

#: Sets a worker up, in its own process. It is pickled to get there.
Setup: TypeAlias = Callable[[], tuple[Engine, Settings]]

#: Not a fork: a user's functions and gRPC may have threads, which a fork would leave behind.
_SPAWN = multiprocessing.get_context("spawn")
#: The pause before a worker is replaced, so that one which cannot start does not fill a core.
_RESTART_SECONDS = 1.0
#: How long past its drain a worker is given to exit.
_EXIT_SECONDS = 5


def serve(setup: Setup, count: int, claimed: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then let the requests in hand finish.

    Raises:
        StopwhenError: One of the first workers could not start.
    """
    counts: Any = _SPAWN.RawArray("q", count)
    workers: list[_Worker] = []
    with _stop_signal() as stop, tempfile.TemporaryDirectory(prefix="stopwhen-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # There the workers keep their metrics.
        try:
            for number in range(count):
                workers.append(_Worker(setup, claimed, Occupancy(counts, number)))
            for worker in workers:
                if stop in wait([stop, worker.report]):
                    return
                worker.check_start()
            while stop not in wait([stop, *(each.process.sentinel for each in workers)]):
                for number, worker in enumerate(workers):
                    if wait([worker.process.sentinel], 0):
                        counts[number] = 0
                        logger.error("%s; starting another", worker.ending())
                        if wait([stop], _RESTART_SECONDS):
                            return
                        workers[number] = _Worker(setup, claimed, Occupancy(counts, number))
        finally:
            claimed.close()  # Or else connections would be queued with nobody to accept them.
            _drain(workers)


class _Worker:
    """A process that has been started.

    Attributes:
        report: On it comes why the process could not start, or else an empty text.
    """

    def __init__(self, setup: Setup, claimed: socket.socket, occupancy: Occupancy) -> None:
        self.report, theirs = _SPAWN.Pipe(duplex=False)
        self.process = _SPAWN.Process(target=_work, args=(setup, claimed, occupancy, theirs))
        with theirs:
            self.process.start()

    def check_start(self) -> None:
        try:
            fault = self.report.recv()
        except EOFError:
            fault = self.ending()
        if fault:
            raise StopwhenError(fault)

    def ending(self) -> str:
        """Wait for the process to end, and say how it did."""
        self.process.join()
        code, fault = self.process.exitcode or 0, ""
        with contextlib.suppress(EOFError):
            fault = self.report.recv() if self.report.poll() else ""
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return f"worker {self.process.pid} " + (f"could not start: {fault}" if fault else how)


def _work(setup: Setup, claimed: socket.socket, occupancy: Occupancy, report: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):  # Ctrl-C reaches every process of the terminal.
        try:
            engine, settings = setup()
        except StopwhenError as error:
            report.send(str(error))
            return
        report.send("")
        listening.serve(engine, replace(settings, occupancy=occupancy), claimed)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _drain(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.process.terminate()
    deadline = time.monotonic() + limits.MAX_DRAIN_SECONDS + _EXIT_SECONDS
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()


@contextlib.contextmanager
def _stop_signal() -> Iterator[Connection]:
    """Something that is readable after SIGTERM or Ctrl-C, whose own effect waits for the end."""
    stop, ring = _SPAWN.Pipe(duplex=False)
    with stop, ring:
        numbers = signal.SIGINT, signal.SIGTERM
        before = {each: signal.signal(each, lambda got, _: ring.send(got)) for each in numbers}
        try:
            yield stop
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if stop.poll():
            signal.raise_signal(stop.recv())

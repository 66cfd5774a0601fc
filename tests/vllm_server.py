"""A real vLLM for tests and benchmarks, kept off the network.

Left to itself, vLLM reports usage and opens a socket to a public address. So it is started only
in a network namespace that has nothing but loopback, and its clients run in there with it:

    tests/environments/vllm.sh
    python -m tests.vllm_server COMMAND...
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPOSITORY = Path(__file__).parents[1]
ENVIRONMENT = Path(
    os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stopwhen-tests/vllm"
)

VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
OPTIONS = {
    "dtype": "bfloat16",
    "max_model_len": 2048,
    "max_num_seqs": 16,
    "enforce_eager": True,
    "worker_cls": "tests.integrations.vllm.counting_worker.CountingWorker",
}
_SECONDS_TO_START = 480


@dataclass(frozen=True)
class Steps:
    """What a worker has really run. `/metrics` leaves out the tokens sampled after an abort."""

    path: Path

    def count(self, request_id: str = "") -> int:
        """Steps, so tokens, for the requests whose id holds this text, once the worker is idle."""
        return sum(steps for name, steps in self.by_request().items() if request_id in name)

    def by_request(self) -> Counter[str]:
        """Steps by vLLM's inner request id, in order of arrival, once the worker is idle."""
        size = -1
        while size != (size := self.path.stat().st_size):
            time.sleep(1)
        return Counter(self.path.read_text().split())

    def clear(self) -> None:
        self.path.write_text("")


@dataclass(frozen=True)
class Server:
    """A running `vllm serve`, with the steps of each of its nodes."""

    url: str
    nodes: list[Steps]
    log: Path

    @property
    def steps(self) -> Steps:
        return self.nodes[0]


@contextmanager
def vllm_server(
    *arguments: str, model: str = MODEL, nodes: int = 1, variables: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Run `vllm serve` with further `arguments`, data-parallel if there are several `nodes`."""
    _require_isolation()
    port, rpc_port = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        steps = [Steps(Path(folder, f"steps-{rank}")) for rank in range(nodes)]
        server = Server(f"http://127.0.0.1:{port}", steps, Path(folder, "log"))
        processes = []
        for rank in range(nodes):
            options: dict[str, object] = dict(OPTIONS)
            if nodes > 1:
                options |= {
                    "data_parallel_size": nodes,
                    "data_parallel_size_local": 1,
                    "data_parallel_address": "127.0.0.1",
                    "data_parallel_rpc_port": rpc_port,
                }
            if rank == 0:
                options |= {"host": "127.0.0.1", "port": port}
            else:
                options |= {"headless": True, "data_parallel_start_rank": rank}
            command = [str(ENVIRONMENT / "bin/vllm"), "serve", model, *_flags(options), *arguments]
            steps[rank].clear()
            environment = {**_environment(), **(variables or {})}
            environment["STOPWHEN_TEST_STEPS"] = str(steps[rank].path)
            processes.append(stack.enter_context(_running(command, environment, server.log)))
        _wait_until_healthy(server, processes)
        yield server


@contextmanager
def vllm_offline(**options: Any) -> Iterator[tuple[Any, Steps]]:
    """Make a `vllm.LLM` in this process, which must be that of vLLM's environment."""
    _require_isolation()
    with tempfile.TemporaryDirectory() as folder:
        steps = Steps(Path(folder, "steps"))
        steps.clear()
        os.environ.update(_environment(), STOPWHEN_TEST_STEPS=str(steps.path))
        import vllm

        llm = vllm.LLM(MODEL, **OPTIONS | options)
        try:
            yield llm, steps
        finally:
            llm.llm_engine.engine_core.shutdown()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _flags(options: Mapping[str, object]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]


def _environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY)]))
    environment = {**os.environ, **VARIABLES, "PYTHONPATH": path}
    # Without cached bytecode, each of vLLM's processes compiles torch's source again.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def _require_isolation() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError(
            "vLLM is started only where loopback is the sole network; "
            "run this as `python -m tests.vllm_server COMMAND...`"
        )
    if not (ENVIRONMENT / "stamp").exists():
        raise RuntimeError("vLLM's environment is missing; run tests/environments/vllm.sh")


@contextmanager
def _running(
    command: list[str], environment: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    # So that a test run that is killed leaves no server behind.
    command = ["setpriv", "--pdeathsig", "TERM", *command]
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        # The engine and the worker are processes of their own, in this one's group.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_healthy(server: Server, processes: list[subprocess.Popen[bytes]]) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline and all(process.poll() is None for process in processes):
        with suppress(OSError), opener.open(f"{server.url}/health", timeout=5):
            return
        time.sleep(0.5)
    raise RuntimeError(f"vLLM did not start:\n{server.log.read_text()[-8000:]}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    script = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
    os.execvpe("unshare", [*unshare, "sh", "-c", script, "sh", *sys.argv[1:]], _environment())

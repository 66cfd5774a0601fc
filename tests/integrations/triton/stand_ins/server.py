"""A real Triton server, on loopback, from the environment of tests/environments/triton.sh."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import psutil

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stopwhen-tests", "triton")
HOST = "127.0.0.1"


class Server:
    """Serves `folder/models`, and has `folder` as its working directory."""

    def __init__(self, folder: Path) -> None:
        assert (HOME / "built").exists(), "run tests/environments/triton.sh, or make test-triton"
        self.folder = folder
        with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
            self._ports = first.getsockname()[1], second.getsockname()[1]
        self.http = f"http://{HOST}:{self._ports[0]}"
        self.grpc = f"{HOST}:{self._ports[1]}"
        self.url = f"triton://{self.grpc}"

    def start(self) -> None:
        command = [
            *("setpriv", "--pdeathsig", "TERM"),  # It must not outlive a test run that is killed.
            HOME / "bin" / "tritonserver",
            "--model-repository=models",
            f"--backend-directory={HOME / 'backends'}",
            *(f"--http-address={HOST}", f"--http-port={self._ports[0]}"),
            *(f"--grpc-address={HOST}", f"--grpc-port={self._ports[1]}"),
            "--allow-metrics=false",
            "--disable-auto-complete-config",
            f"--backend-config=python,shm-region-prefix-name={self.folder.name}-",
        ]
        environment = os.environ | {
            "PATH": f"{HOME / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(HOME / "libpython"),
            "OPENBLAS_NUM_THREADS": "1",
        }
        log = self.folder / "triton.log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Triton did not start:\n{log.read_text()[-6000:]}")
            time.sleep(0.1)

    def stop(self, patience: float = 0) -> int:
        """Ask it to end, kill it and its stubs if they do not in time, and return its status."""
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for region in Path("/dev/shm").glob(f"{self.folder.name}-*"):
            region.unlink(missing_ok=True)
        return self._process.wait()

    def crashed_on_a_late_response(self) -> bool:
        """Whether it died as it does when an instance that it has given up on goes on sending."""
        log = (self.folder / "triton.log").read_text().rpartition("Started HTTPService")[2]
        return "Signal (11)" in log and "TRITONBACKEND_ResponseSend" in log

    def instances(self, model: str) -> list[psutil.Process]:
        children = psutil.Process(self._process.pid).children()
        return [each for each in children if f"/{model}/" in " ".join(each.cmdline())]

    def _is_ready(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), direct.open(f"{self.http}/v2/health/ready", timeout=5):
            return True
        return False

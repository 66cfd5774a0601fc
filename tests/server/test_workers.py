"""`stopwhen serve --workers`, as real processes in front of a scripted server."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest

from tests.engines.remote.upstream import HANG, says, scripted, text
from tests.serving import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals, and process_ metrics")

FUNCTIONS = """
import stopwhen

@stopwhen.stop_function
def has_b(output):
    return "b" in output.text
"""
SECRET = '{"type": "text", "text": "secret"}'
ROUTE = "/v1/completions"


class Gateway:
    def __init__(self, upstream, folder):
        (folder / "stops.py").write_text(FUNCTIONS)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.upstream, self.url, self.log = (
            upstream,
            f"http://127.0.0.1:{self.port}",
            folder / "log",
        )
        flags = ["--engine", upstream.url, "--port", str(self.port), "--max-queue", "3"]
        flags += ["--workers", "2", "--functions", str(folder / "stops.py"), "--always", SECRET]
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "stopwhen", "serve", *flags],
                stderr=log,
                env=os.environ | {"TMPDIR": str(folder)},
            )

    def workers(self):
        """The two, once both are serving."""
        eventually(lambda: len(self._serving()) == 2, patience=120)
        return self._serving()

    def _serving(self):
        serving = []
        for child in self.process.children():
            with suppress(psutil.Error):
                if any("counter_" in each.path for each in child.open_files()):
                    serving.append(child)
        return serving

    @contextmanager
    def client_of(self, worker):
        """A client whose connection that worker has accepted, while the other was stopped."""
        (other,) = (each for each in self.workers() if each != worker)
        with httpx.Client(base_url=self.url, timeout=60) as http:
            other.suspend()
            try:
                eventually(lambda: answers(http))
            finally:
                other.resume()
            yield http


def answers(http):
    with suppress(httpx.ConnectError):
        return http.get("/metrics").is_success


def metric(http, name):
    found = re.search(rf"^{re.escape(name)} (\S+)$", http.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


@contextmanager
def started(folder):
    with scripted() as upstream:
        gateway = Gateway(upstream, folder)
        try:
            yield gateway
        finally:
            with suppress(psutil.Error):
                for process in [gateway.process, *gateway.process.children()]:
                    process.kill()
            gateway.process.wait()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with started(tmp_path_factory.mktemp("workers")) as gateway:
        yield gateway


@pytest.fixture
def clients(gateway):
    with ExitStack() as stack:
        yield [stack.enter_context(gateway.client_of(each)) for each in gateway.workers()]


def test_each_worker_has_the_operators_rule_and_functions_and_reports_the_sum(gateway, clients):
    gateway.upstream.script = [says("a", "b", "c", "secret")]
    served = 'stopwhen_requests_total{route="/v1/completions",status="200"}'
    before = metric(clients[0], served)
    for http in clients:
        for rule, reply in (([], "abc"), ({"type": "function", "name": "has_b"}, "ab")):
            answer = http.post(ROUTE, json={"prompt": "Hi", "stop_when": rule}).json()
            assert answer["choices"][0]["text"] == reply
    for http in clients:
        eventually(lambda http=http: metric(http, served) == before + 4)
    memory = [each.memory_info().rss for each in gateway.workers()]
    assert metric(clients[0], "process_resident_memory_bytes") > sum(memory)


def test_the_queue_is_shared_and_a_dead_worker_is_replaced_and_leaves_no_place_taken(
    gateway, clients
):
    gateway.upstream.script = [[text("a"), HANG]]
    doomed, other, running = gateway.workers()[0], clients[1], 'stopwhen_queue{state="running"}'
    tokens = metric(other, 'stopwhen_tokens_total{kind="completion"}')
    with clients[0].stream("POST", ROUTE, json={"prompt": "Hi", "n": 3, "stream": True}):
        assert metric(other, running) == 3
        assert other.post(ROUTE, json={"prompt": "Hi"}).status_code == 429
        doomed.kill()
        eventually(lambda: metric(other, running) == 0)
    assert doomed not in gateway.workers()
    assert f"worker {doomed.pid} was ended by signal 9" in gateway.log.read_text()
    assert metric(other, 'stopwhen_tokens_total{kind="completion"}') == tokens


def test_sigterm_lets_a_request_finish_and_leaves_nothing_behind(tmp_path):
    asked, stopping = threading.Event(), threading.Event()
    with started(tmp_path) as gateway, ThreadPoolExecutor() as pool:
        gateway.upstream.script = [lambda _: asked.set() or (stopping.wait(60) and says("late"))]
        workers = gateway.workers()
        with gateway.client_of(workers[0]) as http, gateway.client_of(workers[1]):
            reply = pool.submit(http.post, ROUTE, json={"prompt": "Hi"})
            assert asked.wait(60)
            gateway.process.terminate()
            eventually(lambda: is_refused(gateway.port))
            stopping.set()
            assert reply.result().json()["choices"][0]["text"] == "late"
        assert gateway.process.wait(60) == -signal.SIGTERM
    assert not any(each.is_running() for each in workers)
    assert not list(tmp_path.glob("stopwhen-*"))
    assert "Traceback" not in gateway.log.read_text()


def is_refused(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def test_workers_end_when_their_parent_is_killed(gateway, clients):
    gateway.process.kill()
    eventually(lambda: is_refused(gateway.port))


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["model.gguf"], "error: --workers: needs --engine"),
        (["--engine", "http://127.0.0.1:1", "--dialect", "nobody"], "error: dialect: 'nobody'"),
    ],
)
def test_a_server_whose_workers_cannot_start_says_why_once(flags, fault):
    command = [sys.executable, "-m", "stopwhen", "serve", "--workers", "2", "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(fault)
    assert done.stderr.count("\n") == 1

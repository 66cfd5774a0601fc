"""The real hub client, in a process of its own, against a hub on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from stopwhen.models.cache import Entry
from tests.models.checkpoints import write_checkpoint, write_gguf

COMMIT = "a" * 40
PROGRAM = """
import sys
from stopwhen.errors import ModelError
from stopwhen.models import find_gguf
try:
    print(find_gguf(sys.argv[1]))
except ModelError as error:
    print(error)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        if path.startswith("/api/models/"):
            name = path.removeprefix("/api/models/")
            if name == "org/gated":
                return self.answer(403, b"", **{"X-Error-Code": "GatedRepo"})
            if not (self.server.root / name).is_dir():
                return self.answer(404, b"", **{"X-Error-Code": "RepoNotFound"})
            files = [{"rfilename": file.name} for file in (self.server.root / name).iterdir()]
            listing = {"id": name, "sha": COMMIT, "siblings": files}
            return self.answer(200, json.dumps(listing).encode())
        name, found, file = path[1:].partition(f"/resolve/{COMMIT}/")
        if not found:
            return self.answer(404, b"")
        body = (self.server.root / name / file).read_bytes()
        digest = hashlib.sha256(body).hexdigest()
        return self.answer(200, body, ETag=f'"{digest}"', **{"X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.home, self.requests = folder / "hub", folder / "home", []

    def find(self, name, **variables):
        environment = {key: value for key, value in os.environ.items() if key[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(self.home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", PROGRAM, name]
        result = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    def fetched(self, suffix):
        return {Path(path).name for path in self.requests if path.endswith(suffix)}


@pytest.fixture
def hub(tmp_path, cache):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_chosen_file_is_downloaded_and_only_once(hub):
    for name in ("m-Q4_K_M.gguf", "m-Q8_0.gguf"):
        original = write_gguf(hub.root / "org/m" / name)
    found = hub.find("org/m:Q8_0")
    assert Path(found).read_bytes() == original.read_bytes()
    assert hub.fetched(".gguf") == {"m-Q8_0.gguf"}
    hub.requests.clear()
    assert hub.find("org/m:Q8_0") == found
    assert hub.requests == []


def test_a_draft_model_that_the_cache_lists_gives_way_to_the_model(hub):
    write_gguf(hub.root / "org/m/m-MXFP4.gguf")
    write_gguf(hub.root / "org/m/eagle3-m-Q8_0.gguf")
    draft = Path(hub.find("org/m:eagle3-m-Q8_0.gguf"))
    assert Entry("org/m").find_or_make(lambda _: [draft]).name == "eagle3-m-Q8_0.gguf"
    assert Path(hub.find("org/m")).name == "m-MXFP4.gguf"


def test_safetensors_are_converted_and_then_need_no_hub(hub, cache):
    write_checkpoint(hub.root / "org/tiny", shards=2)
    found = hub.find("org/tiny")
    assert Path(found).is_relative_to(cache)
    content = Path(found).read_bytes()

    shutil.rmtree(cache)
    assert Path(hub.find("org/tiny", HF_HUB_OFFLINE="1")).read_bytes() == content
    shutil.rmtree(hub.home)
    assert hub.find("org/tiny", HF_HUB_OFFLINE="1") == found


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub):
    write_checkpoint(hub.root / "org/other", model_type="gemma")
    assert "architecture is gemma" in hub.find("org/other")
    assert hub.fetched(".safetensors") == set()
    assert "HF_HUB_OFFLINE is set" in hub.find("org/other", HF_HUB_OFFLINE="1")


@pytest.mark.parametrize(
    ("name", "variables", "advice"),
    [
        ("org/missing", {}, "Check the spelling"),
        ("org/gated", {}, "accept its terms"),
        ("org/missing", {"HF_HUB_OFFLINE": "1"}, "has not been downloaded"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, name, variables, advice):
    assert advice in hub.find(name, **variables)

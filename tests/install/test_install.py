"""Each way to install, in an environment of its own."""

import json
import os
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import httpx
import pytest

from benchmarks.servers import running
from tests.conftest import MODEL

pytestmark = [pytest.mark.install, pytest.mark.timeout(3600)]

ROOT = Path(__file__).parents[2]
OLDEST_PYTHON = os.environ.get("OLDEST_PYTHON", "python3.10")

EVERY_RULE = r"""
import json
import stopwhen as sw

rules = {
    "text": sw.text("END"),
    "regex": sw.regex(r"\d+"),
    "json": sw.json_value(),
    "code_block": sw.code_block(),
    "loop": sw.loop(),
    "function": sw.function(lambda out: "END" in out),
    "combined": (sw.text("a") & sw.text("b")).then(sw.text("none") | sw.rule({"type": "loop"})),
}
fired = {}
for name, rule in rules.items():
    watcher = sw.Watcher(rule)
    for piece in ['a b 42 {"a": 1}\n```\nx\n```\nEND ', *["and round we go again. "] * 100]:
        watcher.feed(piece)
    fired[name] = watcher.stopped_by.rule
try:
    sw.Watcher(sw.expr("tokens > 1")).feed("a")
except sw.StopwhenError as error:
    fired["expr"] = str(error)
print(json.dumps(fired))
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_outside_the_checkout(new_environment, wheel, source, monkeypatch):
    environment = new_environment()
    monkeypatch.chdir(environment.folder)
    environment.install(wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    prompt = "1, 2, 3, 4, 5, 6, 7\n" * 2 + "1, 2, 3,"
    counting = [prompt, "--raw", "--model", MODEL, "--temperature", "0"]
    assert environment.run("stopwhen", "run", *counting, "--stop-regex", "6") == " 4, 5, 6\n"
    environment.run("python", "-c", "import stopwhen.engines.local.top_k as t; assert t.COMPILED")

    command = [environment.bin / "stopwhen", "serve", MODEL, "--context", "64"]
    with running(command) as server:
        request = {"prompt": prompt, "temperature": 0, "stop_regex": "6"}
        reply = httpx.post(f"{server.url}/v1/completions", json=request, timeout=300)
        assert reply.json()["choices"][0]["text"] == " 4, 5, 6"
        assert "Copy as curl" in httpx.get(server.url).text


def test_with_no_dependencies_every_rule_works_but_expr(new_environment, wheel):
    environment = new_environment()
    environment.install("--no-deps", wheel)
    fired = json.loads(environment.run("python", "-c", EVERY_RULE))
    assert "pip install cel-expr-python" in fired.pop("expr")
    assert fired.pop("combined") == "loop"
    assert list(fired.values()) == ["text", "regex", "json", "code_block", "loop", "function"]


def test_the_main_tests_pass_at_the_lower_bounds_on_the_oldest_python(new_environment, wheel):
    (metadata,) = (each for each in zipfile.Path(wheel).iterdir() if "dist-info" in each.name)
    required = [each for each in PathDistribution(metadata).requires if "extra ==" not in each]
    environment = new_environment(OLDEST_PYTHON)
    environment.install(f"{wheel}[test]", *(each.replace(">=", "==", 1) for each in required))
    environment.run("pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", cwd=ROOT)

"""Requests generated from the server's own OpenAPI schema, valid and not, to the real model."""

import json
import re
import subprocess
import sys

import httpx
import pytest

from benchmarks.servers import stopwhen_server

pytestmark = [pytest.mark.clients, pytest.mark.timeout(1800)]

#: Is loaded by schemathesis. Each reply is kept short, unless its length is what is being tried.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    lengths = {"max_tokens", "max_completion_tokens", "n_predict", "min_tokens"}
    lengths.add("max_output_tokens")
    generates = "complet" in case.path or case.path in ("/v1/responses", "/v1/messages")
    if generates and isinstance(case.body, dict) and not lengths & case.body.keys():
        case.body["max_tokens"] = 2
"""


@pytest.fixture
def url():
    # A short context and queue bound what a valid request can cost.
    with stopwhen_server("--max-queue", "4", parallel=4, context=64) as server:
        yield server.url


@pytest.fixture
def spec(url):
    return httpx.get(f"{url}/openapi.json").json()


@pytest.fixture
def attempt(url, tmp_path, monkeypatch):
    """Runs schemathesis, checks that the server had no fault, and gives the routes that served."""
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")

    def attempt(spec, *options):
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        command = [sys.executable, "-m", "schemathesis.cli", "run", "spec.json", "--url", url]
        command += ["--checks", "not_a_server_error", "--seed", "1", "--request-timeout", "120"]
        command += ["--suppress-health-check", "all", "--warnings", "off", *options]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert httpx.get(f"{url}/health").status_code == 200
        # A stream that fails midway has already said 200, so only the server's count shows it.
        metrics = httpx.get(f"{url}/metrics").text
        print(*re.findall("(?m)^stopwhen_requests_total.*", metrics), sep="\n")
        assert 'status="5' not in metrics
        return set(re.findall(r'route="(.*)",status="200"', metrics))

    return attempt


def posts(spec):
    return {path for path, methods in spec["paths"].items() if "post" in methods}


def test_no_value_at_or_past_a_parameters_bounds_gets_a_server_error(attempt, spec):
    # Rules nest, which would make tens of thousands of cases. They are left to the next test.
    spec["components"]["schemas"]["Rule"] = {"const": {"type": "loop"}}
    assert attempt(spec, "--phases", "coverage") == posts(spec)


def test_no_random_request_gets_a_server_error(attempt, spec):
    # With dozens of random parameters, a request is all but sure to be refused for one of them.
    for name in ("Chat", "Completion", "Response", "Message"):
        spec["components"]["schemas"][name] |= {"maxProperties": 4, "additionalProperties": False}
    assert attempt(spec, "--phases", "examples,fuzzing", "--max-examples", "100") == posts(spec)


def test_no_random_rule_gets_a_server_error(attempt, spec):
    schemas = spec["components"]["schemas"]
    fields = {
        "prompt": {"const": "a"},
        "stop_when": schemas["Completion"]["properties"]["stop_when"],
    }
    schemas["Completion"] = {"type": "object", "properties": fields, "required": list(fields)}
    schemas["Completion"]["additionalProperties"] = False
    options = ["--phases", "fuzzing", "--max-examples", "200", "--include-path", "/completion"]
    assert attempt(spec, *options) == {"/completion"}

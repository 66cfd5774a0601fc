import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import httpx
import pytest
from typer.testing import CliRunner

import stopwhen as sw
from benchmarks.servers import stopwhen_server
from stopwhen.cli import build_app
from stopwhen.cli.batch.ordered import map_in_order
from stopwhen.engines import EngineOptions
from stopwhen.params.catalogue import NAMES
from tests.conftest import MODEL
from tests.scripted import ScriptedEngine
from tests.serving import eventually, serving


def stopwhen(*arguments, **options):
    command = [sys.executable, "-m", "stopwhen", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture
def run(monkeypatch):
    """Run the command over a scripted engine, and return its result and the engine's request."""
    engine = ScriptedEngine("abc\x1b")
    monkeypatch.setattr("stopwhen.generation.async_llm.open_engine", lambda *_: engine)

    def invoke(*arguments):
        result = CliRunner().invoke(build_app(), ["run", *arguments], catch_exceptions=False)
        return result, engine.requests[-1] if engine.requests else None

    return invoke


def test_the_answer_goes_to_stdout_and_what_stopped_it_to_stderr():
    flags = ["--raw", "--stop-regex", r"\d\d", "--temperature", "0", "--model", MODEL]
    result = stopwhen("run", "-", *flags, input="6, 7, 8, 9, 10, 11\n" * 3 + "6, 7, 8,")
    assert (result.returncode, result.stdout) == (0, " 9, 10\n")
    assert "stopped by regex on '10'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "Hi", "--stop-regex", "("], "stop_regex"),
        (["run", "Hi", "--stop-when", "END"], "neither JSON"),
        (["run", "Hi", "--json-schema", "{"], "--json-schema: is not valid JSON"),
        (["run", "Hi", "--model", "./absent.gguf"], "absent.gguf"),
        (["run", "Hi", "--table", "t.csv"], "give --input"),
        (["serve", "--api-key", ""], "is empty"),
        (["serve", "--stop-when", '{"type": "lop"}'], "did you mean loop"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, words):
    result = stopwhen(*arguments)
    assert result.returncode == 2
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_every_parameter_is_a_flag(run):
    shown = run("--help")[0].output
    missing = {name for name in NAMES if f"--{name.replace('_', '-')} " not in shown}
    assert missing == {"return_token_ids"}


@pytest.mark.parametrize("command", ["run", "serve"])
def test_every_engine_option_is_a_flag(command):
    shown = CliRunner().invoke(build_app(), [command, "--help"]).output
    assert all(f"--{name.replace('_', '-')} " in shown for name in EngineOptions.__annotations__)


def test_a_batch_in_front_of_a_server_loads_no_local_engine(tmp_path, monkeypatch):
    (tmp_path / "in.txt").write_text("Hi\n")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with serving(ScriptedEngine("abc")) as url:
        files = ("--input", tmp_path / "in.txt", "--output", tmp_path / "out.jsonl")
        imported = stopwhen("run", *files, "--engine", url, "--parallel", "2").stderr
    assert json.loads((tmp_path / "out.jsonl").read_text())["text"] == "abc"
    assert "stopwhen.engines.remote" in imported and "llama_cpp" not in imported


@pytest.mark.parametrize(
    ("flags", "rows"),
    [([], 12), (["--max-time", "99"], 6), (["--max-time", "99", "--n", "2"], 3), (["--vote"], 3)],
)
def test_a_batch_starts_as_many_rows_as_suit_the_engine(run, tmp_path, monkeypatch, flags, rows):
    monkeypatch.setattr(ScriptedEngine, "concurrency", 12)
    monkeypatch.setattr(ScriptedEngine, "slots", 6)
    spy = Mock(wraps=map_in_order)
    monkeypatch.setattr("stopwhen.cli.batch.run.map_in_order", spy)
    (tmp_path / "in.txt").write_text("Hi\n")
    result, _ = run("--input", f"{tmp_path}/in.txt", "--output", f"{tmp_path}/out.jsonl", *flags)
    assert (result.exit_code, spy.call_args.args[-1]) == (0, rows)


def test_flags_become_parameters(run, tmp_path):
    (tmp_path / "g.gbnf").write_text('root ::= "abc"')
    _, request = run(
        *("Hi", "--top-k", "3", "--n-predict", "9", "--no-cache-prompt", "--ignore-eos"),
        *("--stop", "x", "--stop", "y", "--logit-bias", '{"5": 1}', "--samplers", "top_k,temp"),
        *("--grammar", f"@{tmp_path}/g.gbnf"),
    )
    assert request.params == {
        "top_k": 3,
        "max_tokens": 9,
        "cache_prompt": False,
        "ignore_eos": True,
        "stop": ["x", "y"],
        "logit_bias": {"5": 1},
        "samplers": ["top_k", "temperature"],
        "grammar": 'root ::= "abc"',
    }


def test_several_choices_are_printed_as_json(run):
    result, _ = run("Hi", "--n", "2", "--stop-when", json.dumps(sw.text("c").to_json()))
    assert [choice["text"] for choice in json.loads(result.stdout)["choices"]] == ["ab", "ab"]


@pytest.mark.parametrize(
    ("flags", "samples"),
    [
        (["--vote"], 4),
        (["--vote-lead", "2"], 2),
        (["--vote", "--vote-lead", "null", "--n", "9"], 5),
        (["--vote-lead", "1", "--vote-width", "1"], 1),
    ],
)
def test_a_vote_prints_a_winner_and_then_the_tally(command, flags, samples):
    result = command("Hi", *flags, scripts=["Answer: 7"])
    assert result.stdout == "Answer: 7\n"
    assert f"vote of {samples} samples, settled: {samples} for '7'" in result.stderr


def test_a_vote_is_in_the_json(command):
    reply = json.loads(command("Hi", "--vote", "--json", scripts=["Answer: 7"]).stdout)
    assert reply["vote"] == {"answer": "7", "counts": {"7": 4}, "settled": True}


def test_a_reply_that_is_cut_in_the_middle_of_its_schema_says_so(command):
    result = command("Hi", "--json-schema", "{}", "--stop", "b", scripts=['{"a": "b"}'])
    assert "stopped by text on 'b', in the middle of the schema" in result.stderr


def test_help_loads_no_engine_or_framework():
    imported = stopwhen("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imported
    assert not any(name in imported for name in ("numpy", "pydantic", "fastapi", "llama_cpp"))


def test_serve_takes_functions_and_variables_and_drains_on_sigterm(tmp_path, monkeypatch):
    (tmp_path / "stops.py").write_text(
        "import time, stopwhen as sw\n"
        "@sw.stop_function\n"
        "def slowly(out):\n"
        "    time.sleep(0.2)\n"
        "    return len(out.token_ids) == 10\n"
    )
    monkeypatch.setenv("STOPWHEN_STOP_WHEN", '{"type": "function", "name": "slowly"}')
    flags = ("--functions", str(tmp_path / "stops.py"))
    with stopwhen_server(*flags, parallel=1) as server, ThreadPoolExecutor() as threads:
        body = {"prompt": "Once", "ignore_eos": True}
        reply = threads.submit(httpx.post, f"{server.url}/v1/completions", json=body, timeout=300)
        eventually(lambda: 'state="running"} 1' in httpx.get(f"{server.url}/metrics").text)
        server.process.send_signal(signal.SIGTERM)
        assert reply.result().json()["choices"][0]["stopped_by"]["name"] == "slowly"
        assert server.process.wait(timeout=60) in (0, -signal.SIGTERM)


def test_a_lone_sampler_and_vllms_older_flags_read_as_the_others_do(run, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "boolean"}')
    _, request = run("Hi", "--samplers", "temp", "--guided-json", f"@{tmp_path / 'schema.json'}")
    assert request.params["samplers"] == ["temperature"]
    assert request.grammar.schema == {"type": "boolean"}

"""The shell examples, and the files and outputs beside them, are as their pages show."""

import csv
import json
import re
import sys
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from benchmarks.servers import running
from stopwhen.cli import build_app
from tests.engines.remote import upstream
from tests.manual.pages import assert_reads, example
from tests.quick_model import quick_model
from tests.scripted import ScriptedEngine
from tests.serving import eventually, serving

LOOP = "I cannot help with that. " * 100
CHAT = {"messages": [{"role": "user", "content": "Well?"}]}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def behind():
    with upstream.scripted() as server:
        server.script = [upstream.says("One.", " Two.")]
        yield server


def stopwhen(*arguments):
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def replay(session):
    """Run a `console` block. Its `cat` makes a file, and its `stopwhen` must print what follows."""
    calls = iter(session.commands("stopwhen"))
    for command, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", session.code):
        if command.startswith("cat "):
            Path(command.removeprefix("cat ")).write_text(shown)
        else:
            assert_reads(stopwhen(*next(calls)), shown)


def results(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def started(arguments):
    """Run `stopwhen serve` on a free port, with its standard error in the file `log`."""
    return running(["sh", "-c", 'exec "$0" -m stopwhen "$@" 2>log', sys.executable, *arguments])


def chat(server, **params):
    response = httpx.post(f"{server.url}/v1/chat/completions", json=CHAT | params, timeout=60)
    return response.raise_for_status().json()["choices"][0]


def test_the_readmes_commands(use_engine):
    sentence, batch, scan = example("README.md", "stopwhen run").commands("stopwhen")
    use_engine(ScriptedEngine("Light of 0.4 µm scatters. So it is blue."))
    assert stopwhen(*sentence).startswith("Light of 0.4 µm scatters.\nstopped by regex")

    use_engine(ScriptedEngine("```\nprint(1)\n```\n" + LOOP))
    Path("prompts.jsonl").write_text('"Print 1."\n')
    assert "1 stopped by loop" in stopwhen(*batch)
    assert "Fired on 1 of 1 rows" in stopwhen(*scan)


def test_one_prompt(open_model):
    replay(example("batch.md", "--raw"))


def test_a_batch_ends_with_its_summary(use_engine):
    never_repeats = "".join(map(chr, range(0x4E00, 0x5200)))
    use_engine(ScriptedEngine(LOOP, LOOP, never_repeats, "Yes."))
    Path("prompts.csv").write_text("prompt\n" + "Well?\n" * 6)
    [command] = example("batch.md", "prompts.csv").commands("stopwhen")
    summary = example("batch.md", "Rows in").code
    assert_reads(stopwhen(*command), "..." + re.sub(r"\d[\d,]*\d|\d", "...", summary))
    assert max(row["usage"]["completion_tokens"] for row in results("replies.jsonl")) == 500


def test_each_kind_of_row_is_run(use_engine):
    engine = use_engine(ScriptedEngine("six seven eight"))
    Path("in.jsonl").write_text(example("batch.md", '"Be brief."').code)
    stopwhen("run", "--input", "in.jsonl", "--output", "out.jsonl")
    assert [(row["input"]["id"], row["text"]) for row in results("out.jsonl")] == [
        (1, "six seven eight"),
        (2, "six seven eight"),
        (3, "six "),
    ]
    assert sum("Be brief." in each.prompt.text for each in engine.requests) == 1


def test_a_template_is_filled_in(use_engine):
    engine = use_engine(ScriptedEngine("Good."))
    Path("products.csv").write_text("product,tone\ntea,warm\n")
    stopwhen(*example("batch.md", "products.csv").commands("stopwhen")[0])
    assert "Write a warm review of tea" in engine.requests[0].prompt.text


def test_a_result_is_as_shown(use_engine):
    shown = json.loads(example("batch.md", '"version"').code)
    use_engine(ScriptedEngine(re.findall(r" ?\w+|\.", shown["text"] + " It lies on the Seine.")))
    Path("in.jsonl").write_text(json.dumps(shown["input"]))
    settings = ["--model", shown["settings"]["model"], "--stop-regex", r"\."]
    stopwhen("run", "--input", "in.jsonl", "--output", "out.jsonl", *settings)
    shown["usage"] |= {"prompt_tokens": 7, "total_tokens": 14}  # The script counts no prompt.
    assert results("out.jsonl") == [shown]


def test_an_evaluation_votes_and_writes_its_table(use_engine):
    engine = use_engine(ScriptedEngine("Answer: 41\nSo", "**Answer:** 42\nNow, the answer is 0."))
    Path("questions.csv").write_text("question\nWhat is 6 times 7?\n")
    stopwhen(*example("evaluations.md", "--vote").commands("stopwhen")[0])
    assert 'What is 6 times 7? End with "Answer: ..."' in engine.requests[0].prompt.text
    [row] = results("replies.jsonl")
    assert row["vote"] == {"answer": "42", "counts": {"42": 5, "41": 1}, "settled": True}
    [cells] = csv.DictReader(Path("answers.csv").read_text("utf-8-sig").splitlines())
    assert (cells["answer"], cells["ending"]) == ("42", "stopped by answer")


def test_scan_reports_what_is_shown():
    replay(first := example("scan.md", "cat replies.jsonl"))
    replay(example("scan.md", "--ban delve"))
    report = stopwhen(*first.commands("stopwhen")[0], "--json")
    assert json.loads(report) == json.loads(example("scan.md", '"summary"').code)


def test_a_rule_in_the_header_ends_the_reply():
    path, request = example("clients.md", "curl").curl()
    with serving(ScriptedEngine("```\na + b\n```\nThis adds")) as url:
        response = httpx.post(url + path, **request, timeout=60).json()
    assert response["output"][0]["content"][0]["text"] == "```\na + b\n```"
    assert response["stopped_by"]["rule"] == "code_block"


def test_a_gateway_applies_rules_and_sends_its_key(monkeypatch, behind):
    both = example("engines.md", "STOPWHEN_ENGINE_KEY").replacing(
        "http://127.0.0.1:8000", behind.url
    )
    local, hosted = both.replacing("https://api.example.com", behind.url).commands("stopwhen")
    assert example("install.md", "--engine").commands("stopwhen")[0][:-1] == local[:-1]
    with started(local) as server:
        assert chat(server, stop_regex=r"\.")["message"]["content"] == "One."
    monkeypatch.setenv("STOPWHEN_ENGINE_KEY", "secret")
    with started(hosted) as server:
        chat(server)
    asked = [each for each in behind.seen if each.generates][-1]
    assert (asked.body["model"], asked.headers["Authorization"]) == ("MODEL", "Bearer secret")


def test_a_server_loads_the_quantization_that_is_named():
    Path("org/model-GGUF").mkdir(parents=True)
    Path("org/model-GGUF/model-Q4_K_M.gguf").symlink_to(quick_model())
    Path("org/model-GGUF/model-Q8_0.gguf").write_text("not a model")
    commands = example("server.md", "Q4_K_M").commands("stopwhen")
    with started(next(each for each in commands if "--context" in each)) as server:
        assert chat(server, max_tokens=1, ignore_eos=True)["finish_reason"] == "length"


def test_the_operators_rule_hides_a_key(behind):
    behind.script = [upstream.says("It is sk-", "a1" * 10, ".")]
    [command] = example("server.md", "--always").commands("stopwhen")
    with started([*command, "--engine", behind.url]) as server:
        choice = chat(server, stop_when=[])
    assert choice["message"]["content"] == "It is "
    assert (choice["stopped_by"]["name"], choice["stopped_by"]["match"]) == ("key", "")
    assert behind.bodies[0]["max_tokens"] == 2048


def test_the_log_has_the_fields_that_are_shown(behind):
    with started(["serve", "--engine", behind.url]) as server:
        chat(server, stop_when={"type": "regex", "pattern": r"\.", "name": "sentence"})
        with pytest.raises(httpx.HTTPStatusError):
            chat(server, top_p=2)
        eventually(lambda: "top_p" in Path("log").read_text())
    shown = example("server.md", "ended=regex").code
    varying = r"(?m)^\S+|[\d.]+(?=s )|(?:(?<=prompt=)|(?<=completion=)|(?<=model=)|(?<=id=))\S+"
    assert_reads(Path("log").read_text(), "..." + re.sub(varying, "...", shown))


@pytest.mark.transformers
def test_a_server_runs_on_transformers():
    with started(*example("transformers.md", "stopwhen serve").commands("stopwhen")) as server:
        assert chat(server, guided_choice=["yes"])["message"]["content"] == "yes"

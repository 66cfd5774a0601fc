"""The examples of docs/triton.md do what it says."""

import json
import sys
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import stopwhen as sw
from benchmarks.servers import running
from stopwhen.cli import build_app
from stopwhen.integrations.triton.repository import ModelFolder
from stopwhen.integrations.triton.settings import Parameters
from tests.integrations.triton.stand_ins.deployment import CLASSIC, deployed
from tests.integrations.triton.stand_ins.repository import Layout, write_repository
from tests.manual.pages import assert_reads, example


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Run an install command, and give a watcher with the new model's default rule."""
    monkeypatch.chdir(tmp_path)
    write_repository(Path("models"), Layout(), "/tokenizers/llama")

    def installed(command):
        [arguments] = command.replacing("/models", "models").commands("stopwhen")
        assert CliRunner().invoke(build_app(), arguments, catch_exceptions=False).exit_code == 0
        folder = Path("models/stopwhen")
        return sw.Watcher(Parameters(ModelFolder(folder).parameters, folder).default_rule)

    return installed


def test_the_drop_in_model_is_installed_with_the_loop_rule(installed):
    watcher = installed(example("triton.md", "/models --stop-when loop"))
    watcher.feed("-" * 4000)
    assert watcher.stopped_by.rule == "loop"


def test_the_stop_function_ends_three_equal_lines(installed):
    Path("stops.py").write_text(example("triton.md", "def same_lines").code)
    watcher = installed(example("triton.md", "--functions"))
    assert "".join(map(watcher.feed, "a\nb\nb\nb\nb\n")) == "a\nb\nb\nb\n"


@pytest.mark.triton
def test_the_drop_in_model_stops_a_loop():
    server = deployed(CLASSIC)
    asking = example("triton.md", "curl").replacing(
        "Draw a line:", server.says("", ends=False).prompt
    )
    path, request = asking.curl()
    reply = httpx.post(server.http + path, **request, timeout=120).json()
    for name, shown in json.loads(example("triton.md", "text_output").code).items():
        assert_reads(reply[name], shown)
    assert 900 < len(reply["text_output"]) < 1100


def for_this_server(block):
    server = deployed(CLASSIC)
    block = block.replacing("localhost:8001", server.grpc)
    return block.replacing("org/model", str(server.tokenizer)), server.says("", ends=False).prompt


@pytest.mark.triton
def test_the_client_engine_stops_a_loop():
    client, prompt = for_this_server(example("triton.md", "sw.LLM("))
    client.replacing("Draw a line:", prompt).run()


@pytest.mark.triton
def test_a_server_on_the_client_engine_stops_a_loop():
    command, prompt = for_this_server(example("triton.md", "stopwhen serve"))
    with running([sys.executable, "-m", "stopwhen", *command.commands("stopwhen")[0]]) as server:
        reply = httpx.post(f"{server.url}/v1/completions", json={"prompt": prompt}, timeout=120)
    assert reply.json()["choices"][0]["stopped_by"]["rule"] == "loop"

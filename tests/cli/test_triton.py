"""`stopwhen triton install`, and `stopwhen run` over a Triton server."""

import subprocess
import sys
from pathlib import Path

import pytest

from stopwhen.integrations.triton.repository import ModelFolder
from tests.integrations.triton.stand_ins.deployment import CLASSIC, deployed
from tests.integrations.triton.stand_ins.repository import Layout, write_repository

FUNCTIONS = "import stopwhen as sw\n\n@sw.stop_function\ndef long(out):\n    return len(out) > 9\n"


def stopwhen(*arguments, cwd=None):
    command = [Path(sys.executable).with_name("stopwhen"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120)


def test_install_writes_its_options_into_the_model_and_says_what_is_next(tmp_path):
    write_repository(tmp_path / "models", Layout(), "/tokenizer")
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    rule = '{"type": "function", "name": "long"}'
    options = ["--stop-when", rule, "--functions", "mine.py", "--instances", "8", "--name", "guard"]
    done = stopwhen("triton", "install", "models", *options, cwd=tmp_path)
    assert done.returncode == 0 and "send requests to guard" in done.stdout
    assert "does not pass replies through postprocessing" in done.stderr

    folder = tmp_path / "models" / "guard"
    parameters = ModelFolder(folder).parameters
    assert parameters["stop_when"] == rule
    assert (folder / parameters["functions"]).read_text() == FUNCTIONS
    assert "count: 8" in (folder / "config.pbtxt").read_text()


def test_install_explains_a_folder_that_is_not_a_repository(tmp_path):
    done = stopwhen("triton", "install", tmp_path)
    assert done.returncode == 2 and "has no TensorRT-LLM model" in done.stderr
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.triton
def test_run_stops_a_loop_and_warns_of_a_target_that_cannot_be_cancelled():
    server = deployed(CLASSIC)
    script = server.says("Look:", ends=False)
    options = ["--raw", "--engine", server.url, "--stop-when", "loop", "--max-tokens", "2000"]
    done = stopwhen("run", script.prompt, *options, "--model", "tensorrt_llm_bls")
    assert done.returncode == 0 and done.stdout.startswith("Look:---") and len(done.stdout) < 1000
    assert "cannot be cancelled" in done.stderr
    assert script.run.total() == 2000

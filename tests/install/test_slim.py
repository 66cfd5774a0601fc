"""The install that compiles nothing."""

import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import httpx
import pytest

from benchmarks.servers import running
from stopwhen.engines.llama_package import VERSION
from tests.conftest import MODEL
from tests.scripted import ScriptedEngine
from tests.serving import serving

pytestmark = [pytest.mark.install, pytest.mark.timeout(3600)]

ROOT = Path(__file__).parents[2]
SOURCES = {"folder": ROOT / "slim", "git": f"git+{ROOT.as_uri()}#subdirectory=slim"}


def contents(wheel):
    (metadata,) = (each for each in zipfile.Path(wheel).iterdir() if "dist-info" in each.name)
    files = {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
    return files, PathDistribution(metadata)


@pytest.mark.parametrize("source", SOURCES)
def test_it_serves_a_gateway_where_no_compiler_is_on_the_path(without_a_compiler, source):
    environment = without_a_compiler
    # Nothing may come from pip's cache of wheels that were compiled earlier.
    environment.install("--only-binary", ":all:", SOURCES[source])
    assert "llama" not in environment.run("pip", "freeze")

    with (
        serving(ScriptedEngine("One. Two.")) as upstream,
        running([environment.bin / "stopwhen", "serve", "--engine", upstream]) as gateway,
    ):
        request = {"messages": [{"role": "user", "content": "Count."}], "stop_regex": r"\."}
        reply = httpx.post(f"{gateway.url}/v1/chat/completions", json=request, timeout=60)
        assert reply.json()["choices"][0]["message"]["content"] == "One."
        assert "Copy as curl" in httpx.get(gateway.url).text

    refusal = environment.run("stopwhen", "serve", "--port", "0", status=2)
    assert f"pip install llama-cpp-python=={VERSION}" in refusal


def test_the_main_package_installs_there_too_if_it_is_without_dependencies(without_a_compiler):
    without_a_compiler.install("--no-deps", ROOT)
    files = without_a_compiler.run("pip", "show", "--files", "stopwhen")
    assert "top_k.c" in files and "libtop_k" not in files


def test_following_its_advice_gives_the_embedded_engine(new_environment):
    environment = new_environment()
    environment.install(SOURCES["folder"])
    environment.install(f"llama-cpp-python=={VERSION}")
    choice = ["--grammar", 'root ::= "yes"']
    assert environment.run("stopwhen", "run", "Well?", "--model", MODEL, *choice) == "yes\n"


def test_it_differs_from_the_main_wheel_by_llama_cpp_and_what_is_compiled(wheel, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path]
    subprocess.run([*build, SOURCES["folder"]], check=True)
    (slim_wheel,) = tmp_path.glob("*-py3-none-any.whl")
    (files, main), (slim_files, slim) = contents(wheel), contents(slim_wheel)
    assert slim_files < files and files - slim_files == {"stopwhen/engines/local/libtop_k.so"}
    assert set(main.requires) ^ set(slim.requires) == {f"llama-cpp-python=={VERSION}"}
    assert set(slim.entry_points) == set(main.entry_points)

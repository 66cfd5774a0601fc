import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Environment:
    """A new virtual environment, whose programs run in an empty folder."""

    def __init__(self, folder, python, wheels=None):
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        self._links = ["--find-links", wheels] if wheels else []

    def install(self, *arguments):
        self.run("pip", "install", "--no-compile", *self._links, *arguments)

    def run(self, program, *arguments, cwd=None, status=0):
        """Return the output of a program, or its errors if the `status` is that of a failure."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.bin / program, *arguments]
        done = subprocess.run(
            command, cwd=cwd or self.folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout[-20_000:] + done.stderr[-5_000:]
        return done.stderr if status else done.stdout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Our wheel. Beside it is llama.cpp's, from pip's cache, which serves any version of Python."""
    folder = tmp_path_factory.mktemp("wheels")
    wanted = [ROOT, f"llama-cpp-python=={version('llama-cpp-python')}"]
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, *wanted]
    subprocess.run(command, check=True)
    return next(folder.glob("stopwhen-*.whl"))


@pytest.fixture
def new_environment(tmp_path, wheel):
    return lambda python=sys.executable: Environment(tmp_path, python, wheel.parent)


@pytest.fixture
def without_a_compiler(tmp_path, monkeypatch):
    """An environment whose PATH has git, and nothing else."""
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    for name in ("CC", "CXX", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    return Environment(tmp_path, sys.executable)

import pytest
from typer.testing import CliRunner

from stopwhen.cli import build_app
from tests.scripted import ScriptedEngine


@pytest.fixture
def command(monkeypatch):
    """Run `stopwhen run` in this process, over a scripted engine, which the result has too."""

    def command(*arguments, scripts=("ok",)):
        engine = ScriptedEngine(*scripts)
        monkeypatch.setattr("stopwhen.generation.async_llm.open_engine", lambda *_: engine)
        words = ["run", *map(str, arguments)]
        result = CliRunner().invoke(build_app(), words, catch_exceptions=False)
        result.engine = engine
        return result

    return command

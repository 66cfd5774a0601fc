import pytest

from stopwhen.engines import open_engine


@pytest.fixture
def open_model(monkeypatch):
    """Have `LLM()` open the default model with a small KV cache, and give the function that does.

    The examples are written for that model. What their tests expect of it is either fixed by a
    grammar or a rule, or led by a wide margin at each token.
    """

    def open_small(model=None, engine=None, options=None):
        return open_engine(model, engine, {"context": 512, "parallel": 4})

    monkeypatch.setattr("stopwhen.generation.async_llm.open_engine", open_small)
    return open_small


@pytest.fixture
def use_engine(monkeypatch):
    """Have `LLM(...)` and `stopwhen run` use the given engine, whatever model they name."""

    def use(engine):
        monkeypatch.setattr("stopwhen.generation.async_llm.open_engine", lambda *_: engine)
        return engine

    return use

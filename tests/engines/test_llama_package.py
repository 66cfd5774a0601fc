"""What works, and what is said, where llama-cpp-python is missing."""

import subprocess
import sys
from importlib.metadata import requires

import pytest

import stopwhen as sw
from stopwhen.engines import llama_package

IMPORT_ALL_WITHOUT_IT = """
import importlib, pkgutil, sys
sys.modules["llama_cpp"] = None
import stopwhen

SKIPPED = "__main__", "integrations", "llama_cpp", "llama_chain", "top_k"

def walk(package):
    for each in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        if not each.name.endswith(SKIPPED):
            try:
                module = importlib.import_module(each.name)
            except ImportError as error:
                assert error.name != "llama_cpp", each.name
            else:
                each.ispkg and walk(module)

sys.modules["torch"] = sys.modules["transformers"] = None
walk(stopwhen)
assert "stopwhen.engines.transformers" in sys.modules and "stopwhen.server.app" in sys.modules
"""


def test_the_version_is_the_one_that_is_required():
    assert f"llama-cpp-python=={llama_package.VERSION}" in requires("stopwhen")


def test_nothing_imports_it_but_the_embedded_engine_and_its_samplers():
    subprocess.run([sys.executable, "-c", IMPORT_ALL_WITHOUT_IT], check=True)


def test_asking_for_the_embedded_engine_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(llama_package, "installed_version", lambda: None)
    with pytest.raises(sw.ModelError, match=r"pip install llama-cpp-python==.*another engine"):
        sw.LLM()


def test_another_version_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(llama_package, "installed_version", lambda: "0.2.0")
    llama_package.require()
    assert "0.2.0 is not the one tested" in caplog.text

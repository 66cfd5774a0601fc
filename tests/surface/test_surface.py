"""What has been released keeps working: the surface may grow, and never shrink."""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

import stopwhen as sw
from tests.conftest import MODEL
from tests.surface.facts import AREAS, broken, released


@pytest.mark.parametrize("area", AREAS)
def test_all_that_was_released_is_still_there(area):
    faults = broken(released(area), set(AREAS[area]()))
    assert not faults, "\n".join(faults)


def test_a_loss_or_a_new_demand_is_a_break_and_growth_is_not():
    before = {"f: takes a=", "f: requires a"}
    assert broken(before, {"f: takes a=", "f: takes b=", "g: requires c"}) == []
    assert broken(before, {"f: requires a"}) == ["lost f: takes a="]
    assert broken(before, before | {"f: requires b"}) == ["new f: requires b"]


def test_the_threads_variable_is_read(monkeypatch):
    monkeypatch.setenv("STOPWHEN_THREADS", "many")
    with pytest.raises(sw.RequestError, match="STOPWHEN_THREADS"):
        sw.LLM(MODEL)


def test_models_installed_in_triton_find_the_class_that_they_import():
    """The module can be imported only inside Triton, so it is read instead."""
    source = Path(find_spec("stopwhen.integrations.triton.model").origin).read_text()
    names = [getattr(node, "name", None) for node in ast.walk(ast.parse(source))]
    assert "TritonPythonModel" in names

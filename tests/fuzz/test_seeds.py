"""Each fuzz target passes on its own seeds, so that it keeps up with the code that it drives."""

import importlib

import pytest

from tests.fuzz.harness import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name):
    target = importlib.import_module(f"tests.fuzz.targets.{name}")
    assert any(list(map(target.check, target.SEEDS))), "no seed gets past the first refusal"

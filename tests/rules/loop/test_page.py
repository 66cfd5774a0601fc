"""The page about loops tells the truth."""

import re
from pathlib import Path

from stopwhen.rules.loop.recycling import WEIGHTS

PAGE = Path(__file__).parents[3] / "docs" / "loops.md"


def test_it_gives_the_weights_in_use():
    page = PAGE.read_text(encoding="utf-8")
    assert {f"{weight:g}" for weight in WEIGHTS} <= set(re.findall(r"\d+(?:\.\d+)?", page))

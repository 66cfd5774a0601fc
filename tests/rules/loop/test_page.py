"""The page about loops tells the truth."""

import doctest
import re
from pathlib import Path

from stopwhen.rules.loop.recycling import WEIGHTS

PAGE = Path(__file__).parents[3] / "docs" / "loops.md"


def test_its_examples_run():
    results = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert results.attempted and not results.failed


def test_it_gives_the_weights_in_use():
    page = PAGE.read_text(encoding="utf-8")
    assert {f"{weight:g}" for weight in WEIGHTS} <= set(re.findall(r"\d+(?:\.\d+)?", page))


def test_its_first_example_recovers():
    (example,) = re.findall(r"^```python\n(.*?)^```$", PAGE.read_text("utf-8"), re.M | re.S)
    names = {}
    exec(example, names)
    reply = names["reply"]
    assert reply.recoveries >= 1 and reply.stopped_by is None
    assert reply.text.count("The cat sat on the mat.") < 4 < len(reply.text.split())

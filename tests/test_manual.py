import re

import pytest

from stopwhen.engines import open_engine
from tests.conftest import MODEL
from tests.generated_docs import PAGES, ROOT, current
from tests.serving import serving

DOCUMENTS = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


@pytest.fixture
def small_default(monkeypatch):
    def open_small(model, engine, options):
        return open_engine(MODEL, None, {"context": 512, "parallel": 2})

    monkeypatch.setattr("stopwhen.generation.async_llm.open_engine", open_small)
    return open_small


@pytest.mark.parametrize("page", PAGES)
def test_the_generated_tables_are_current(page):
    assert (ROOT / "docs" / page).read_text() == current(page), "python -m tests.generated_docs"


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: path.name)
def test_every_link_leads_somewhere(document):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", document.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = document.parent / file if file else document
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def test_the_readmes_examples_run(small_default, capsys):
    over_http, in_python = examples("README.md")
    with serving(small_default(None, None, {})) as url:
        exec(over_http.replace("http://127.0.0.1:8080", url), {})
    assert "```\n{'rule': 'regex'" in capsys.readouterr().out
    exec(in_python, {})
    assert capsys.readouterr().out.endswith(("Answer: Paris\n", "Answer: Rome\n"))


def test_the_python_pages_examples_run(small_default, capsys):
    names = {}
    exec("\n".join(examples("docs/python.md")), names)
    names["llm"].close()
    assert "StoppedBy(rule='regex'" in capsys.readouterr().out

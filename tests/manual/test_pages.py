"""What holds on every page: links lead somewhere, tables are current, and examples have tests."""

import ast
import doctest
import re

import pytest
import typer

from stopwhen.cli import build_app
from tests import generated_docs
from tests.manual.pages import PAGES, ROOT, Example, example, examples

#: Their blocks are diagrams, and the commands of benchmarks, which check their own results.
WITHOUT_EXAMPLES = {"architecture.md", "benchmarks.md"}
#: The blocks that no test runs as they are written, and why.
NOT_RUN = {
    ("README.md", "make test"): "it is this suite",
    ("evaluations.md", "votes.replay"): "it is a benchmark",
    ("evaluations.md", "votes.live"): "it is a benchmark",
    ("evaluations.md", "votes.extraction"): "it is a benchmark",
    ("install.md", "--extra-index-url"): "it needs the package makers' own index",
    ("install.md", "lean.cmake"): "it compiles llama.cpp, as the Makefile does",
    ("triton.md", "--no-deps"): "tests/install makes such an install",
    ("vllm.md", "--no-deps"): "tests/environments/vllm.sh makes such an install",
    ("vllm.md", "--headless"): "it needs two machines; test_data_parallel.py uses one",
    ("triton.md", "# Hidden"): "it is the reader's own code, from before stopwhen",
    ("clients.md", "ANTHROPIC_BASE_URL"): "no suite installs Claude Code",
    ("clients.md", "model_providers"): "no suite installs Codex",
}


def with_blocks_of(language):
    return [page for page in PAGES if any(each.language == language for each in examples(page))]


def asked_for_by_tests():
    """The page and the phrase of each call of `example`, in every suite."""
    for path in (ROOT / "tests").rglob("*.py"):
        if "example(" not in (source := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(ast.Name("example"), [ast.Constant(page), ast.Constant(phrase)]):
                    yield page, phrase


def test_every_example_has_a_test():
    known = {example(*each) for each in [*asked_for_by_tests(), *NOT_RUN]}
    blocks = [each for page in PAGES.keys() - WITHOUT_EXAMPLES for each in examples(page)]
    assert [each for each in blocks if each not in known and each.language != "pycon"] == []


@pytest.mark.parametrize("page", with_blocks_of("pycon"))
def test_an_interactive_session_prints_what_it_shows(page):
    results = doctest.testfile(str(PAGES[page]), module_relative=False, encoding="utf-8")
    assert results.attempted and not results.failed


def test_an_example_that_prints_something_else_fails():
    counting = Example("", "python", "for n in range(last):\n    print(n)  # -> 0 1 ...")
    assert counting.run(last=3)["printed"] == "0\n1\n2\n"
    with pytest.raises(AssertionError, match=r"is not '0 1 \.\.\.'"):
        counting.run(last=1)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_real_flags(page):
    stopwhen = typer.main.get_command(build_app())
    for words in (words for each in examples(page) for words in each.commands("stopwhen")):
        command = stopwhen
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize("page", generated_docs.PAGES)
def test_the_generated_tables_are_current(page):
    written = PAGES[page].read_text(encoding="utf-8")
    assert written == generated_docs.current(page), "python -m tests.generated_docs"


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    document = PAGES[page]
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", document.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = document.parent / file if file else document
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def test_the_readme_lists_every_page():
    listed = PAGES["README.md"].read_text(encoding="utf-8").partition("## The manual")[2]
    assert [page for page in PAGES if f"{page})" not in listed] == ["README.md"]


def test_the_compiler_flags_are_the_makefiles():
    [setting] = re.findall(r"echo '(.*)'", example("install.md", "lean.cmake").code)
    assert setting in (ROOT / "llama-cpp.cmake").read_text(encoding="utf-8")

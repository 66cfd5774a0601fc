"""The page as it is served, and its modules as they are written."""

import re
from collections import Counter
from importlib.resources import files

import httpx
import pytest

from tests.scripted import ScriptedEngine
from tests.server.playground.page import copy, run_example
from tests.serving import serving

STATIC = files("stopwhen.server") / "static"


def test_the_policy_allows_nothing_but_the_page_and_its_server():
    with serving(ScriptedEngine("")) as url:
        policy = httpx.get(url).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    assert "connect-src 'self';" in policy
    assert "unsafe" not in policy


def test_the_page_needs_no_key_but_the_names_of_the_models_do():
    with serving(ScriptedEngine(""), api_key="sesame") as url:
        assert "scripted" not in httpx.get(url).raise_for_status().text
        assert httpx.get(f"{url}/playground.json").status_code == 401
        offer = httpx.get(f"{url}/playground.json", headers={"x-api-key": "sesame"}).json()
    assert offer == {"models": ["scripted"], "model": "scripted", "takes": ["seed", "cache_prompt"]}


def test_no_line_is_longer_than_a_line_of_the_python():
    for file in STATIC.iterdir():
        assert max(map(len, file.read_text(encoding="utf-8").splitlines())) <= 100, file.name


def test_no_two_modules_declare_the_same_name():
    source = "".join(file.read_text(encoding="utf-8") for file in STATIC.iterdir())
    declared = r"(?m)^(?:export )?(?:async )?(?:const|let|class|function\*?) (\w+)"
    [(name, count)] = Counter(re.findall(declared, source)).most_common(1)
    assert count == 1, name


@pytest.mark.playground
def test_each_module_imports_what_it_uses(visit):
    """Joined into one script, a module could use any other's names unnoticed."""
    page = visit(ScriptedEngine(["Answer: 42"]))
    html = (STATIC / "playground.html").read_text(encoding="utf-8")
    html = html.replace('type="module"', 'type="module" src="playground.js"')
    page.route(page.url, lambda route: route.fulfill(body=html, content_type="text/html"))
    page.route(
        "**/*.js", lambda route: route.fulfill(path=STATIC / route.request.url.split("/")[-1])
    )
    page.reload()
    assert "won" in run_example(page, "Take a vote")
    assert "print(reply.vote)" in copy(page, "python")

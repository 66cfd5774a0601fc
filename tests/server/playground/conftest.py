"""The page, in headless Chromium: `chromium` on the PATH, or the program that $CHROMIUM names."""

import contextlib
import os
import shutil

import pytest

from stopwhen.engines import open_engine
from tests.engines.remote.upstream import Answer, scripted
from tests.serving import serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens the page over an engine. Afterwards, checks that it kept to itself and had no fault."""
    faults, addresses, servers = [], [], []
    with contextlib.ExitStack() as stack:

        def visit(engine, screen=(1100, 800), has_models=True, **settings):
            servers.append(url := stack.enter_context(serving(engine, **settings)))
            viewport = dict(zip(("width", "height"), screen, strict=True))
            page = stack.enter_context(browser.new_page(viewport=viewport))
            page.set_default_timeout(120_000)
            page.context.grant_permissions(["clipboard-read", "clipboard-write"])
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
            page.on("request", lambda request: addresses.append(request.url))
            page.goto(url)
            if has_models:
                page.wait_for_selector("#model:not(:empty), #picker:visible, #access:visible")
            return page

        yield visit
    assert not faults
    assert all(address.startswith(tuple(servers)) for address in addresses)


@pytest.fixture
def upstream():
    with scripted() as server:
        yield server


@pytest.fixture
def visit_gateway(upstream, visit):
    """Opens the page in front of the scripted server, which is of no known kind."""

    def visit_gateway(*models, default=None):
        upstream.routes["/v1/models"] = Answer({"data": [{"id": name} for name in models]})
        return visit(open_engine(default, upstream.url, {}), has_models=bool(models))

    return visit_gateway

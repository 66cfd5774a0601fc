from contextlib import ExitStack

import httpx
import pytest

import stopwhen as sw
from stopwhen.engines import open_engine
from tests.engines.remote.upstream import scripted
from tests.serving import serving


@pytest.fixture
def upstream():
    with scripted() as server:
        yield server


@pytest.fixture
def connect(upstream):
    """Makes an `LLM` in front of the scripted server, as a server of some dialect."""
    with ExitStack() as stack:

        def connect(dialect=None, *, url=None, model=None, **options):
            llm = sw.LLM(model, engine=url or upstream.url, dialect=dialect, **options)
            return stack.enter_context(llm)

        yield connect


@pytest.fixture
def gateway(upstream):
    """Makes an HTTP client of a stopwhen server that is in front of the scripted one."""
    with ExitStack() as stack:

        def gateway(dialect=None, **settings):
            engine = open_engine(None, upstream.url, {"dialect": dialect, "engine_key": "theirs"})
            url = stack.enter_context(serving(engine, **settings))
            return stack.enter_context(httpx.Client(base_url=url, timeout=60))

        yield gateway

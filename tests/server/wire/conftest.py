import pytest

from tests.server.wire.apis import gateway, scripted_server


@pytest.fixture(scope="module")
def shared_gateway():
    with gateway() as pair:
        yield pair


@pytest.fixture(scope="module")
def shared_server():
    with scripted_server() as pair:
        yield pair


@pytest.fixture
def speaker(shared_server):
    """The scripted engine behind `saying`."""
    return shared_server[1]


@pytest.fixture
def saying(shared_server):
    """Gives an HTTP client of a server whose model answers with some scripts."""
    http, engine = shared_server

    def saying(*scripts):
        engine.scripts, engine.requests = scripts, []
        return http

    return saying

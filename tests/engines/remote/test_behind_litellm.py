import pytest

import stopwhen as sw
from benchmarks.servers import llama_server
from tests.engines.contract import EngineContract
from tests.engines.remote.peers import litellm_proxy

pytestmark = pytest.mark.litellm

KEY = "sk-not-a-real-key-123456"


@pytest.fixture(scope="module")
def url():
    with llama_server(parallel=4) as server:
        route = {"model": "openai/small", "api_base": f"{server.url}/v1", "api_key": "none"}
        with litellm_proxy({"small": route}, KEY) as url:
            yield url


@pytest.fixture(scope="module")
def llm(url):
    with sw.LLM(engine=url, engine_key=KEY) as llm:
        yield llm


class TestBehindLiteLlm(EngineContract):
    counts_prompt_first = shares_tokenizer = False

import openai
import pytest

import stopwhen as sw
from benchmarks.servers import llama_server
from stopwhen.engines import open_engine
from tests.engines.contract import EngineContract, engine_of
from tests.engines.remote.peers import litellm_proxy
from tests.serving import serving

pytestmark = pytest.mark.litellm

KEY = "sk-not-a-real-key-123456"
USAGE = {"include_usage": True}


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
    counts_prompt_first = shares_tokenizer = scores_completions = False

    def test_it_is_detected(self, llm):
        assert (engine_of(llm).name, llm.model) == ("LiteLLM", "small")

    @pytest.mark.parametrize("stream", [False, True])
    def test_an_sdk_gets_what_it_gets_directly_and_can_send_it_back(self, url, stream):
        question = {
            "role": "user",
            "content": "What is the capital of France? Answer in one sentence.",
        }
        params = {"model": "small", "user": "ann", "extra_body": {"top_k": 1}, "max_tokens": 60}

        def answer(address, messages, **more):
            chats = openai.OpenAI(base_url=f"{address}/v1", api_key=KEY).chat.completions
            if not stream:
                return chats.create(messages=messages, **params, **more)
            with chats.stream(messages=messages, stream_options=USAGE, **params, **more) as events:
                return events.get_final_completion()

        with serving(open_engine(None, url, {"engine_key": KEY}), unknown_params="forward") as ours:
            direct, reply = answer(url, [question]), answer(ours, [question])
            history = [question, reply.choices[0].message, question]
            assert answer(ours, history, stop=" ").choices[0].finish_reason == "stop"
        assert (reply.model, reply.system_fingerprint) == (direct.model, direct.system_fingerprint)
        assert reply.choices[0].message.content == direct.choices[0].message.content
        assert reply.usage.total_tokens == direct.usage.total_tokens

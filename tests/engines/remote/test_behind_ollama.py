import httpx
import pytest

import stopwhen as sw
from stopwhen.engines import open_engine
from tests.engines.contract import COUNTING, GREEDY, EngineContract, engine_of
from tests.engines.remote.peers import ollama_server
from tests.engines.remote.thinking import QUESTION, ThinkingContract
from tests.serving import serving

pytestmark = pytest.mark.ollama


@pytest.fixture(scope="module")
def url():
    with ollama_server() as url:
        yield url


@pytest.fixture(scope="module")
def llm(url):
    with sw.LLM("plain", engine=url) as llm:
        yield llm


class TestBehindOllama(EngineContract):
    counts_prompt_first = shares_tokenizer = False

    def test_it_is_detected(self, llm):
        assert engine_of(llm).name == "Ollama"

    def test_an_open_ended_reply_ends_with_the_context(self, llm):
        reply = llm.complete(COUNTING * 53, **GREEDY)
        assert reply.finish_reason == "length" and 2048 <= reply.usage.total_tokens <= 2049

    def test_min_p_is_applied_in_a_chat(self, llm):
        greedy = llm.chat(QUESTION, max_tokens=6, **GREEDY).text
        assert llm.chat(QUESTION, max_tokens=6, temperature=3, min_p=1).text == greedy

    def test_the_logprobs_of_a_split_character_have_its_bytes(self, llm):
        reply = llm.complete("😀" * 12, max_tokens=3, logprobs=True, **GREEDY)
        assert b"".join(each.bytes for each in reply.choices[0].logprobs) == "😀".encode()

    def test_a_batch_outlasts_the_time_out_in_its_queue(self, url):
        with sw.LLM("plain", engine=url, engine_timeout=10) as llm:
            replies = llm.complete([COUNTING] * 64, max_tokens=12, **GREEDY)
        assert [(each.error, each.text) for each in replies] == [(None, " 13, 14, 15,")] * 64

    def test_a_chat_comes_back_as_it_does_directly(self, url):
        messages = [{"role": "user", "content": QUESTION}]
        body = {"model": "opener", "messages": messages, "max_tokens": 5, **GREEDY}
        with serving(open_engine(None, url, {})) as gateway:
            direct, ours = (
                httpx.post(f"{each}/v1/chat/completions", json=body, timeout=60).json()
                for each in (url, gateway)
            )
            assert httpx.get(f"{gateway}/v1/models/opener").json()["owned_by"] == "library"
        for name in ("model", "system_fingerprint"):
            assert ours[name] == direct[name]
        assert ours["usage"].items() >= direct["usage"].items()
        assert ours["choices"][0]["message"].items() >= direct["choices"][0]["message"].items()


class TestThinking(ThinkingContract):
    @pytest.fixture(params=["thinker", "opener"])
    def thinker(self, url, request):
        with sw.LLM(request.param, engine=url) as llm:
            yield llm

    def test_a_budget_closes_thinking_that_ollama_has_parsed(self, url):
        with sw.LLM("opener", engine=url) as llm:
            reply = llm.chat(QUESTION, thinking_budget=3, max_tokens=10, **GREEDY)
        assert reply.choices[0].thinking_closed == "budget" and reply.reasoning and reply.text

    def test_a_start_is_the_answer_even_where_the_template_opens_the_thinking(self, thinker):
        start = "The capital of France is"
        reply = thinker.chat(QUESTION, start=start, stop=".", max_tokens=6, **GREEDY)
        assert (reply.reasoning, reply.text) == ("", f"{start} Paris")

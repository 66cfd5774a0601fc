"""The engine contract on each layout, with the real 135M model behind the stand-ins."""

from unittest import mock

import pytest

import stopwhen as sw
from tests.engines.contract import EngineContract
from tests.integrations.triton.stand_ins.deployment import CLASSIC, LLM_API, OLD_NAMES, deployed
from tests.integrations.triton.stand_ins.vocabularies import MODEL

pytestmark = pytest.mark.triton


@pytest.fixture(scope="class")
def connected(request):
    with request.cls.connect() as llm:
        yield llm


class TritonContract(EngineContract):
    context = 2048

    @pytest.fixture
    def llm(self, connected):
        assert connected._inner._engine.name == f"Triton's {self.talks_to}"
        yield connected
        deployed(self.layout).generator.clear()

    @classmethod
    def connect(cls):
        url = deployed(cls.layout).url
        return sw.LLM(cls.model, engine=url, tokenizer=MODEL, context=cls.context)

    @pytest.fixture
    def sampled(self):
        return deployed(self.layout).generator.made


class TestCore(TritonContract):
    layout, model, talks_to = CLASSIC, "ensemble", "tensorrt_llm"


class TestCoreWithOldNames(TritonContract):
    layout, model, talks_to = OLD_NAMES, "tensorrt_llm_bls", "tensorrt_llm"


class TestLlmApi(TritonContract):
    layout, model, talks_to = LLM_API, None, "tensorrt_llm"


class TestDropIn(TritonContract):
    layout, model, talks_to = CLASSIC, "stopwhen", "stopwhen"


class WrapperContract(TritonContract):
    """The contract needs a tokenizer, with which the engine would go straight to the core."""

    @classmethod
    def connect(cls):
        deployed(cls.layout)  # Without the extra, this skips.
        from stopwhen.engines.triton import engine

        def choose(catalogue, name, source):
            return catalogue.choose(name), engine.HubTokenizer(source)

        with mock.patch.object(engine, "_choose", choose):
            return super().connect()


class TestEnsemble(WrapperContract):
    layout, model, talks_to = CLASSIC, "ensemble", "ensemble"

    @pytest.mark.xfail(strict=True, reason="the ensemble decodes each token alone")
    def test_a_character_split_over_tokens_arrives_whole(self, llm):
        super().test_a_character_split_over_tokens_arrives_whole(llm)


class TestBls(WrapperContract):
    layout, model, talks_to = OLD_NAMES, "tensorrt_llm_bls", "tensorrt_llm_bls"
    context = 400  # Every stopped request runs on to here.

    @pytest.mark.xfail(strict=True, reason="BLS cannot be cancelled")
    def test_an_ended_request_frees_the_engine(self, llm, sampled):
        super().test_an_ended_request_frees_the_engine(llm, sampled, "a rule")

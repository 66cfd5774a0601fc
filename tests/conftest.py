import os
import warnings

import pytest

import stopwhen as sw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Tests run servers and clients beside the model, whose threads crawl if they have to share a core.
os.environ.setdefault("STOPWHEN_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Run a Triton test once more if a busy machine made Triton give up on one of its processes."""
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as failure:
        if not item.get_closest_marker("triton"):
            raise
        from tests.integrations.triton.stand_ins.deployment import restart_after_a_stall

        if not restart_after_a_stall(failure):
            raise
        warnings.warn(f"Triton was restarted, after: {failure}", stacklevel=1)
    return item.runtest()


@pytest.fixture(scope="session")
def llm():
    """The real 135M model on the embedded engine."""
    with sw.LLM(MODEL, context=2048) as llm:
        yield llm

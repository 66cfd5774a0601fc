"""How the weights are held."""

import psutil
import pytest

import stopwhen as sw
from tests.models.tiny_gguf import write_model


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="it cannot list mappings")
def test_the_weights_are_mapped_unless_that_is_turned_off(tmp_path):
    path, found = write_model(tmp_path / "tiny.gguf").resolve(), []
    for mmap in (None, True, False):
        with sw.LLM(path, mmap=mmap) as llm:
            is_mapped = str(path) in {each.path for each in psutil.Process().memory_maps()}
            found.append((is_mapped, llm.complete("x", temperature=0, max_tokens=8).text))
    assert found == [(is_mapped, found[0][1]) for is_mapped in (True, True, False)]


def test_mmap_takes_only_true_or_false():
    with pytest.raises(sw.RequestError, match="mmap: must be true or false"):
        sw.LLM("unread.gguf", mmap="no")

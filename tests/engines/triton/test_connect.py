"""What is refused before any server answers."""

import json
import socket

import pytest

import stopwhen as sw
from stopwhen.engines import triton
from stopwhen.engines.triton.tokenizer import HubTokenizer
from tests.integrations.triton.stand_ins import vocabularies


@pytest.fixture
def extra():
    pytest.importorskip("tritonclient.grpc")
    pytest.importorskip("tokenizers")


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(triton, "find_spec", lambda name: None)
    with pytest.raises(sw.ModelError, match=r"\[triton\]"):
        triton.connect("triton://127.0.0.1:1", None, {})


@pytest.mark.parametrize("rest", ["", ":8001", "127.0.0.1:port", "127.0.0.1:0", "127.0.0.1:1/path"])
def test_a_malformed_address_is_refused(extra, rest):
    from stopwhen.engines.triton.connection import Connection

    with pytest.raises(sw.RequestError, match="engine: must be a host and a port"):
        Connection(f"triton://{rest}")


def test_a_server_that_is_down_is_named_and_another_engines_option_is_refused(extra):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(sw.EngineError, match=f"Triton at {address} is down"):
            sw.LLM(engine=f"triton://{address}")
        with pytest.raises(sw.RequestError, match="threads: does not apply to Triton"):
            sw.LLM(engine=f"triton://{address}", threads=2)


def test_the_template_is_found_in_each_place_that_transformers_puts_it(extra, tmp_path):
    folder = vocabularies.sentencepiece(tmp_path)
    assert (HubTokenizer(str(folder)).chat_template, HubTokenizer(str(folder)).context) == (
        None,
        4096,
    )
    named = [{"name": "tool_use", "template": "B"}, {"name": "default", "template": "A"}]
    for template in ("A", named):
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        assert HubTokenizer(str(folder)).chat_template == "A"
    (folder / "chat_template.jinja").write_text("C")
    assert HubTokenizer(str(folder / "tokenizer.json")).chat_template == "C"

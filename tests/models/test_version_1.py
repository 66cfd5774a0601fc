"""Frozen: caches in this layout exist, so every later release has to pass this unchanged."""

import hashlib
import json
import os

import pytest

import stopwhen as sw
from tests.models.tiny_gguf import write_model


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def write_entry(folder, source, stamp, name):
    model = write_model(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    record = {"source": source, "stamp": stamp, "files": [[name, model.stat().st_size]]}
    (folder / "entry.json").write_text(json.dumps(record))


def generates(model):
    with sw.LLM(model, context=64, parallel=1) as llm:
        return llm.complete("Hi", max_tokens=3, ignore_eos=True).usage.completion_tokens == 3


def test_a_model_that_was_converted_from_the_hub_runs(cache):
    write_entry(cache / "models/v1/tiny-0a07e539fb6e", "org/tiny", "", "tiny-Q8_0.gguf")
    assert generates("org/tiny")


def test_a_model_that_was_downloaded_runs_from_where_it_lies(cache, tmp_path):
    folder = cache / "models/v1/tiny-GGUF-Q6_K-1f84c2e27972"
    write_entry(folder, "org/tiny-GGUF:Q6_K", "", str(tmp_path / "hub" / "tiny-Q6_K.gguf"))
    assert generates("org/tiny-GGUF:Q6_K")


def test_a_folder_that_was_converted_runs_without_being_converted_again(cache, tmp_path):
    source = tmp_path.resolve() / "my tiny"
    source.mkdir()
    for name in ("config.json", "model.safetensors"):
        (source / name).write_text("nothing that could be converted")
        os.utime(source / name, (1_700_000_000, 1_700_000_000))
    digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:12]
    folder = cache / f"models/v1/my-tiny-{digest}"
    write_entry(folder, str(source), "5f6fd08f244e5d30", "my tiny-Q8_0.gguf")
    assert generates(source)

"""Fitting a model to GPUs that are made up. The dry run is real, on the CPU."""

import logging
import re

import llama_cpp
import pytest
from gguf import GGUFReader

import stopwhen as sw
from stopwhen.engines.llama_cpp import log, offload
from stopwhen.engines.llama_cpp.offload import MARGIN, Memory, fit, measure
from stopwhen.engines.local.sizes import Sizes
from stopwhen.models import find_gguf
from tests.conftest import MODEL
from tests.models.checkpoints import write_gguf
from tests.models.tiny_gguf import ARCHITECTURES, LAYERS, write_model
from tests.upstream import llama_cpp_source

MIB = 2**20
SIZES = {"parallel": 8, "context": 4096, "threads": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny") / "m.gguf")


@pytest.fixture
def load(model, monkeypatch):
    """A function that loads a model beside GPUs with so many MiB free, and gives its settings."""
    source = (llama_cpp_source() / "src" / "llama.cpp").read_text()
    (announcement,) = re.findall(r'"(%s: using device .*)\\n"', source)
    really_load, seen = llama_cpp.llama_model_load_from_file, []

    def settings_with(*gpus, **options):
        def announce_and_load(path, settings):
            for number, free in enumerate(gpus):
                values = ("load", f"CUDA{number}", "A GPU (big)", "0000:01:00.0", free)
                log._log(2, (announcement.replace("%zu", "%d") % values).encode(), None)
            seen.append(settings)
            return really_load(path, settings)

        monkeypatch.setattr(llama_cpp, "llama_supports_gpu_offload", lambda: bool(gpus))
        monkeypatch.setattr(llama_cpp, "llama_model_load_from_file", announce_and_load)
        with sw.LLM(model, **SIZES | options) as llm:
            assert llm.complete("a", max_tokens=1).usage.completion_tokens == 1
        return seen[-1]

    return settings_with


def measured(path):
    log.capture()
    return measure(path, Sizes(*SIZES.values()))


def mib_for(memory, layers):
    return (MARGIN + memory.compute + sum(memory.layers[-layers:])) // MIB + 1


@pytest.mark.parametrize(
    ("rooms", "count"),
    [
        *[([130], 11), ([129], 10), ([59], 3), ([30], 1), ([29], 0), ([0], 0), ([-500], 0)],
        *[([500, 500], 11), ([-500, 130], 11), ([130, -500], 11), ([40, 60], 8), ([25, 25], 0)],
    ],
)
def test_the_last_layers_that_fit_beside_the_buffers_are_offloaded(rooms, count):
    memory = Memory([10] * 10 + [30], 7, [MARGIN + 7 + room for room in rooms])
    assert fit(memory)[0] == count


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, MODEL])
def test_the_dry_run_finds_what_a_real_load_allocates(architecture, tmp_path):
    tiny = architecture in ARCHITECTURES
    path = write_model(tmp_path / "m.gguf", architecture) if tiny else find_gguf(MODEL)
    memory = measured(path)
    with log.recording() as lines:
        sw.LLM(path, **SIZES).close()

    def allocated(kinds):
        sizes = re.findall(rf"(?:{kinds}) buffer size = +([\d.]+)", "\n".join(lines))
        return sum(map(float, sizes)) * MIB

    # The embeddings stay on the CPU. The real model's are tied, so its output layer has them too.
    tensors = GGUFReader(path).tensors
    weights = sum(each.n_bytes for each in tensors if each.name != "token_embd.weight" or not tiny)
    assert sum(memory.layers) == pytest.approx(weights + allocated("KV|RS"), abs=MIB / 50)
    assert memory.compute == pytest.approx(allocated("compute"), rel=0.05)
    assert memory.free == []


def test_every_shard_of_a_model_is_counted(model, tmp_path):
    write_model(tmp_path / "m.gguf", split_max_tensors=9)
    assert measured(find_gguf(tmp_path)) == measured(model)


@pytest.mark.parametrize("layers", range(2, LAYERS + 2))
def test_a_model_is_fitted_and_a_partial_fit_is_reported(load, model, caplog, layers):
    assert load(mib_for(measured(model), layers)).n_gpu_layers == layers
    assert (f"{layers} of the model's {LAYERS + 1} layers" in caplog.text) == (layers <= LAYERS)


def test_a_smaller_cache_makes_room_for_more_layers(load, model):
    assert load(mib_for(measured(model), 2), parallel=1).n_gpu_layers == LAYERS + 1


def test_a_full_gpu_gets_no_share(load):
    settings = load(500, 8000)
    assert (settings.n_gpu_layers, settings.tensor_split[:3]) == (LAYERS + 1, [0, 1, 0])
    assert load(500).n_gpu_layers == 0


def test_a_gpu_that_does_not_report_its_memory_gets_every_layer(load):
    assert load(0).n_gpu_layers == -1


@pytest.mark.parametrize("layers", [-1, 0, 3, 999])
def test_gpu_layers_overrides_the_fit(load, monkeypatch, layers):
    monkeypatch.delattr(offload, "measure")
    assert load(500, gpu_layers=layers).n_gpu_layers == layers


def test_without_a_gpu_there_is_no_dry_run_and_gpu_layers_is_warned_of(load, monkeypatch, caplog):
    monkeypatch.delattr(offload, "measure")
    caplog.set_level(logging.WARNING)
    load(), load(gpu_layers=0)
    assert not caplog.text
    load(gpu_layers=10**12)
    assert "finds no GPU" in caplog.text


@pytest.mark.parametrize("value", [-2, 1.5, "all", True])
def test_gpu_layers_must_be_a_count(model, value):
    with pytest.raises(sw.RequestError, match="gpu_layers: must be a count"):
        sw.LLM(model, gpu_layers=value)


def test_a_file_that_the_dry_run_cannot_load_gets_the_usual_error(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_supports_gpu_offload", lambda: True)
    with pytest.raises(sw.ModelError, match=r"cannot load .*context_length"):
        sw.LLM(write_gguf(tmp_path / "m.gguf"))

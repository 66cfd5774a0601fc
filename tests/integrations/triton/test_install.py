"""What `install` makes of a repository. No server is needed."""

import subprocess
import sys

import pytest

from stopwhen.errors import StopwhenError
from stopwhen.integrations.triton.install import install
from stopwhen.integrations.triton.repository import ModelFolder
from stopwhen.integrations.triton.settings import Wiring
from tests.integrations.triton.stand_ins.repository import Layout, write_repository


@pytest.fixture
def models(tmp_path):
    write_repository(tmp_path, Layout(), "/tokenizers/llama")
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_adds_one_folder_and_overwrites_nothing(models):
    before = contents(models)
    install(models)
    after = contents(models)
    assert before.items() <= after.items()
    assert all(path.is_relative_to(models / "stopwhen") for path in after.keys() - before.keys())
    for name in ("stopwhen", "ensemble"):
        with pytest.raises(StopwhenError, match="exists"):
            install(models, name=name, stop_when="loop")
    assert contents(models) == after


def test_it_has_the_tensors_of_both_wrappers_and_two_more(models):
    install(models, stop_when='{"type": "regex", "pattern": "\\\\d+"}')
    ours = ModelFolder(models / "stopwhen")
    for wrapper in map(ModelFolder, (models / "ensemble", models / "tensorrt_llm_bls")):
        assert wrapper.inputs.items() <= ours.inputs.items()
        assert wrapper.outputs.items() <= ours.outputs.items()
    assert "stop_when" in ours.inputs and "stopped_by" in ours.outputs and ours.decoupled
    assert ours.parameters["stop_when"] == '{"type": "regex", "pattern": "\\\\d+"}'
    assert ours.parameters["tokenizer_dir"] == "/tokenizers/llama"


def test_a_customized_ensemble_is_followed(models):
    (models / "preprocessing").rename(models / "prepare")
    system = 'input [\n{ name: "%s" data_type: TYPE_STRING dims: [1] optional: true },'
    edit(models / "prepare" / "config.pbtxt", "input [\n", system % "SYSTEM")
    edit(models / "ensemble" / "config.pbtxt", "input [\n", system % "system_prompt")
    step = 'model_name: "prepare" input_map { key: "SYSTEM" value: "system_prompt" }'
    edit(models / "ensemble" / "config.pbtxt", 'model_name: "preprocessing"', step)
    install(models)
    wiring = Wiring.load(models / "stopwhen" / "1")
    assert (wiring.preprocessing, wiring.to_preprocessing["SYSTEM"]) == ("prepare", "system_prompt")
    assert "system_prompt" in ModelFolder(models / "stopwhen").inputs


def test_a_step_before_preprocessing_is_not_skipped_in_silence(models):
    edit(models / "ensemble" / "config.pbtxt", '"QUERY" value: "text_input"', '"QUERY" value: "_X"')
    with pytest.raises(StopwhenError, match="takes QUERY from an earlier step"):
        install(models)


def test_with_several_generators_one_must_be_chosen(tmp_path):
    for name in ("large", "small"):
        write_repository(tmp_path, Layout("llm-api"), "")
        (tmp_path / "tensorrt_llm").rename(tmp_path / name)
    with pytest.raises(StopwhenError, match=r"--core: .*large, small"):
        install(tmp_path)
    install(tmp_path, core="small")
    assert Wiring.load(tmp_path / "stopwhen" / "1").core == "small"


def test_it_warns_of_a_core_that_cannot_stream_wherever_that_is_set(tmp_path):
    write_repository(tmp_path, Layout("llm-api", decoupled=False), "")
    settings = tmp_path / "tensorrt_llm" / "1" / "model.yaml"
    settings.write_text("triton_config:\n  decoupled: False\n")
    (warning,) = install(tmp_path, name="first")
    assert "cannot stream" in warning and "model.yaml" in warning
    edit(settings, "False", "True")
    assert install(tmp_path, name="second") == []


def test_it_warns_of_what_it_bypasses_and_of_too_few_instances(models):
    few, bypassed = install(models, instances=4)
    assert "takes 8 requests at once" in few and "postprocessing" in bypassed


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"stop_when": "{"}, "stop_when"),
        ({"stop_when": '{"type": "loop", "action": "recover"}'}, "recover"),
        ({"stop_when": '{"type": "function", "name": "absent"}'}, "--functions"),
        ({"stop_when": " " + "x" * 10**6 + "y"}, "MAX_STOP_WHEN_BYTES"),
        ({"functions": "absent.py"}, "absent.py"),
        ({"name": "../outside"}, "--name"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(models, options, fault):
    before = contents(models)
    with pytest.raises(StopwhenError, match=fault):
        install(models, **options)
    assert contents(models) == before


def test_a_tokenizer_must_be_given_if_no_config_has_one(tmp_path):
    write_repository(tmp_path, Layout("bare"), "${tokenizer_dir}")
    with pytest.raises(StopwhenError, match="--tokenizer"):
        install(tmp_path)
    install(tmp_path, tokenizer="/tokenizer")
    assert ModelFolder(tmp_path / "stopwhen").parameters["tokenizer_dir"] == "/tokenizer"


def test_installing_needs_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import stopwhen.integrations.triton.install; "
        "print({name.partition('.')[0] for name in sys.modules.keys() - before}"
        " - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'stopwhen'}\n"

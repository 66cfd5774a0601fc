import subprocess
import sys

import pytest

from stopwhen.errors import ModelError
from stopwhen.models import find_gguf
from tests.models.checkpoints import write_gguf

pytestmark = pytest.mark.usefixtures("cache")


def test_a_gguf_file_is_used_where_it_lies(tmp_path, cache):
    path = write_gguf(tmp_path / "my model: é.gguf")
    assert find_gguf(path) == find_gguf(str(path)) == path
    assert not cache.exists()


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":q8_0", "m-Q8_0.gguf"),
        (":Q6_K", "m-Q6_K.gguf"),
        (":Q6_K_L", "m-Q6_K_L.gguf"),
        (":m-Q8_0.gguf", "m-Q8_0.gguf"),
        (":F16", "F16/m-F16-00001-of-00002.gguf"),
    ],
)
def test_a_tag_picks_among_the_files_of_a_folder(tmp_path, tag, expected):
    for name in ("m-Q4_K_M", "m-Q8_0", "m-Q6_K", "m-Q6_K_L", "m-BF16", "mmproj-F16"):
        write_gguf(tmp_path / f"{name}.gguf")
    for part in (1, 2):
        write_gguf(tmp_path / "F16" / f"m-F16-0000{part}-of-00002.gguf")
    assert find_gguf(f"{tmp_path}{tag}") == tmp_path / expected


@pytest.mark.parametrize(("tag", "problem"), [("", "several"), (":Q2_K", "no GGUF file for :Q2_K")])
def test_a_choice_that_cannot_be_made_lists_the_files(tmp_path, tag, problem):
    write_gguf(tmp_path / "a.gguf")
    write_gguf(tmp_path / "b.gguf")
    with pytest.raises(ModelError, match=rf"{problem}.*a\.gguf, b\.gguf"):
        find_gguf(f"{tmp_path}{tag}")


@pytest.mark.parametrize("tag", ["", ":Q4_K_M"])
def test_a_model_that_is_there_both_whole_and_in_parts_is_one_model(tmp_path, tag):
    for part in ("", "-00001-of-00002", "-00002-of-00002"):
        write_gguf(tmp_path / f"m-q4_k_m{part}.gguf")
    assert find_gguf(f"{tmp_path}{tag}") == tmp_path / "m-q4_k_m.gguf"


def test_a_model_is_found_two_folders_down(tmp_path):
    path = write_gguf(tmp_path / "gguf" / "Q6_K" / "m.gguf")
    assert find_gguf(tmp_path) == find_gguf(f"{tmp_path}:Q6_K") == path


def test_a_split_model_needs_every_part(tmp_path):
    with pytest.raises(ModelError, match="m-00002-of-00002"):
        find_gguf(write_gguf(tmp_path / "m-00001-of-00002.gguf"))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = write_gguf(tmp_path / "m.gguf").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "m.gguf").write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"truncated|empty|not a GGUF"):
            find_gguf(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("m.gguf", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.gguf", b"<!doctype html>", "not a GGUF file"),
        ("m.gguf", b"GGUF\x01\0\0\0", "version 1"),
        ("model.safetensors", b"12345678", "give its folder"),
    ],
)
def test_a_file_of_another_kind_is_named_for_what_it_is(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=advice):
        find_gguf(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [(" ", "name is empty"), ("nothing.gguf", "no file or folder"), (".", "neither GGUF nor")],
)
def test_a_missing_model_says_so(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match=message):
        find_gguf(name)


def test_finding_a_file_imports_nothing_heavy(tmp_path):
    program = (
        "import sys, stopwhen.models as models; models.find_gguf(sys.argv[1]);"
        "print({'numpy', 'huggingface_hub'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, write_gguf(tmp_path / "m.gguf")]
    assert subprocess.check_output(command, text=True) == "set()\n"

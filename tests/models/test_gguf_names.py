"""Which file is the model, among names like those of real repositories."""

import re

import pytest

from stopwhen.errors import ModelError
from stopwhen.models.gguf_names import choose, shards_of
from tests.upstream import llama_cpp_source


def chosen(names, tag=""):
    found = choose([f"{name}.gguf" for name in names.split()], tag, source="org/m")
    return found and found.removesuffix(".gguf")


SIDECARS = [
    *("mmproj-m-Q8_0", "m.mmproj-Q8_0", "m-mmproj-f16", "._m-Q8_0"),
    *("imatrix", "imatrix_unsloth", "m-imatrix", "m.imatrix", "m_imatrix", "m-F16.imatrix"),
    *("mtp-m-Q8_0", "eagle3-m-Q4_K_M", "dflash-m-Q8_0", "dspark-m-Q8_0", "DFlash-m-Q8_0"),
    *("drafts/mtp-m-Q4_K_M", "mtp-m-Q8_0-00001-of-00002"),
]
PERHAPS_DRAFTS = ["m-mtp-Q4_K_M", "m-eagle3-Q8_0", "m-DFlash-Q8_0", "m-Q8_0-MTP", "MTP/m-Q8_0"]


@pytest.mark.parametrize("other", SIDECARS + PERHAPS_DRAFTS)
@pytest.mark.parametrize("model", ["m-MXFP4", "m-Q4_K_M", "m-Q8_0", "Q8_0/m-Q8_0-00001-of-00003"])
def test_the_model_is_picked_whatever_lies_beside_it(model, other):
    assert chosen(f"{other} {model}") == model
    assert chosen(f"{other} {model}", model.split("-")[1]) == model


def test_every_kind_of_sidecar_that_llama_cpp_knows_is_passed_over():
    source = (llama_cpp_source() / "common" / "download.cpp").read_text()
    keywords = re.findall(r'\{ "\w+", +"([\w-]+)", +(?:true|false), +&common_download_opts', source)
    assert len(keywords) >= 5
    for keyword in keywords:
        assert chosen(f"{keyword}m-Q8_0 m-{keyword}Q8_0 m-F16") == "m-F16"


@pytest.mark.parametrize("sidecar", SIDECARS)
def test_a_sidecar_alone_is_no_model_unless_its_file_is_named(sidecar):
    assert chosen(sidecar) is None
    assert chosen(sidecar, f"{sidecar}.gguf") == sidecar


@pytest.mark.parametrize("draft", ["mtp-m-Q8_0", "m-eagle3-Q8_0"])
def test_a_quantization_that_only_a_draft_has_is_refused(draft):
    with pytest.raises(ModelError, match=r"no GGUF file for :Q8_0.* m-F16\.gguf"):
        chosen(f"{draft} m-F16", "Q8_0")


@pytest.mark.parametrize(
    ("names", "tag", "expected"),
    [
        # Whole models can have a sidecar's word in their names.
        ("m-MTP-Q8_0 m-MTP-Q4_K_M mmproj-F16", "", "m-MTP-Q4_K_M"),
        ("m-mtp-q8_0 m-mtp-q6_k", "Q6_K", "m-mtp-q6_k"),
        ("m-Q4_K_M m-MTP-Q8_0", "Q8_0", "m-MTP-Q8_0"),
        ("m-F16 m-IQ4_XS-imatrix m-imatrix", "IQ4_XS", "m-IQ4_XS-imatrix"),
        ("smtp-helper-Q8_0 other-F16", "", "smtp-helper-Q8_0"),
        # One model, offered in several ways.
        ("m-UD-Q4_K_M m-Q4_K_M", "", "m-Q4_K_M"),
        ("m.i1-Q4_K_M m.i1-Q6_K", "", "m.i1-Q4_K_M"),
        ("m-Q4_K_M old/m-Q4_K_M", "", "m-Q4_K_M"),
        ("m-Q8_0 Q8_0/m-Q8_0-00001-of-00002 Q8_0/m-Q8_0-00002-of-00002", "Q8_0", "m-Q8_0"),
        # Shards and folders.
        ("m-UD-Q4_K_XL m-Q4_K_M", "Q4_K_XL", "m-UD-Q4_K_XL"),
        ("Q6_K/m-00002-of-00002 Q6_K/m-00001-of-00002 Q5_K/m", "q6_k", "Q6_K/m-00001-of-00002"),
        ("a/m-00001-of-00002 a/m-00002-of-00002", "m-00002-of-00002.gguf", "a/m-00001-of-00002"),
    ],
)
def test_the_plainest_file_that_fits_is_picked(names, tag, expected):
    assert chosen(names, tag) == expected


@pytest.mark.parametrize(
    "names", ["m-Q8_0 m-instruct-Q8_0", "base/m-Q8_0 chat/m-Q8_0", "m-Q2_K BF16/m-BF16"]
)
def test_different_models_are_never_guessed_between(names):
    with pytest.raises(ModelError, match="several GGUF files"):
        chosen(names)


def test_shards_keep_the_case_of_their_suffix():
    assert shards_of("m-00002-of-00002.GGUF") == ["m-00001-of-00002.GGUF", "m-00002-of-00002.GGUF"]

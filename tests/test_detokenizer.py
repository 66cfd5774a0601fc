"""Tokens, decoded one at a time, against `tokenizers` decoding them all at once."""

import json
import random

import pytest

from stopwhen.detokenizer import CumulativeText, Detokenizer, WindowDetokenizer
from stopwhen.errors import ModelError
from stopwhen.tensorrt_llm import word_list
from stopwhen.vocabulary import Vocabulary
from tests.integrations.triton.stand_ins import vocabularies

pytest.importorskip("tokenizers")

PARTS = [" the", " quick", "fox", " ", "  ", "\n", "é", "日本", "🦊", "-", "12", "\t", "\x00"]


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def vocabulary(request, tmp_path_factory):
    if request.param == "byte-level":
        return Vocabulary(vocabularies.byte_level())
    return Vocabulary(vocabularies.sentencepiece(tmp_path_factory.mktemp("tokenizer")))


def texts():
    chance = random.Random(7)
    return ["".join(chance.choices(PARTS, k=chance.randint(1, 12))) for _ in range(300)]


def test_tokens_decoded_one_by_one_continue_the_prompt_as_the_library_says(vocabulary):
    prompt = vocabulary.encode("Hello", parse_special=False)
    for text in texts():
        tokens = vocabulary.encode(text, parse_special=False)
        decoder = Detokenizer(vocabulary.pieces, ())
        joined = "".join(decoder.feed(token) for token in tokens)
        assert f"Hello{joined}".encode() == vocabulary.decode(prompt + tokens)


@pytest.mark.parametrize("prompt", ["Hello", "Hello 🦊", "Hello  "])
def test_a_window_gives_the_same_text_from_a_function_that_decodes_lists(vocabulary, prompt):
    prompt = vocabulary.encode(prompt, parse_special=False)
    for text in texts():
        decoder = WindowDetokenizer(lambda tokens: vocabulary.decode(tokens).decode(), prompt)
        tokens = vocabulary.encode_fragment(text.encode())
        assert "".join(decoder.feed(token) for token in tokens) == text


def test_a_token_that_the_function_skips_costs_the_next_no_space(vocabulary):
    def decode(tokens):
        return vocabulary.decode([token for token in tokens if token != vocabulary.end_id]).decode()

    decoder = WindowDetokenizer(decode, [*vocabulary.encode_fragment(b"Hello"), vocabulary.end_id])
    tokens = [*vocabulary.encode_fragment(b" the"), vocabulary.end_id] * 2
    assert "".join(map(decoder.feed, tokens)) == " the the"


def test_a_fragment_gains_no_space(vocabulary):
    for text in texts():
        tokens = vocabulary.encode_fragment(text.encode())
        assert "".join(map(Detokenizer(vocabulary.pieces).feed, tokens)) == text


def test_a_control_token_is_read_only_when_asked_for(vocabulary):
    spelt = vocabulary.named_tokens["eos_token"]
    assert vocabulary.encode(spelt, parse_special=True) == [vocabulary.end_id]
    assert not vocabulary.control_ids & {*vocabulary.encode(spelt, parse_special=False)}


def test_hidden_tokens_and_padding_give_no_text():
    assert "".join(map(Detokenizer([b"a", b"<end>"], {1}).feed, [0, 1, 2, -1, 0])) == "aa"


def test_cumulative_text_holds_back_half_a_character_but_not_a_real_fault():
    decoder = CumulativeText()
    wholes = ["a", "a\ufffd", "aé", "aé\ufffd", "aé\ufffdb"]
    assert [decoder.feed(whole.encode()) for whole in wholes] == ["a", "", "é", "", "\ufffdb"]


def test_the_end_tokens_come_from_both_configs(tmp_path):
    vocabulary = Vocabulary(vocabularies.sentencepiece(tmp_path))
    assert (vocabulary.begin_id, vocabulary.end_id, vocabulary.end_ids) == (1, 2, {2, 3})


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (None, "has no tokenizer.json"),
        ("{", "cannot read"),
        ('{"version": "1.0"}', "has no vocabulary"),
        (json.dumps({"model": {"vocab": {"a": 0}}, "decoder": {"type": "WordPiece"}}), "neither"),
    ],
)
def test_an_unusable_tokenizer_is_explained(tmp_path, content, fault):
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(ModelError, match=fault):
        Vocabulary(tmp_path)


def test_a_word_list_has_the_ids_and_then_where_each_word_ends():
    assert word_list([[5, 6], [], [7]]) == [[5, 6, 7], [2, 3, -1]]

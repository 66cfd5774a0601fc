"""A long text is tokenized in parts, with llama.cpp on the whole text as the oracle."""

import base64
import random
import subprocess
import sys

import pytest

from stopwhen.engines.llama_cpp.long_text import SHORT, refuse_unbroken, runs_of
from stopwhen.engines.local.limits import MAX_UNBROKEN_TEXT
from stopwhen.engines.memo import Memo
from stopwhen.engines.prompt import PromptReader
from stopwhen.engines.protocol import Request
from stopwhen.engines.template import Rendered
from stopwhen.errors import RequestError
from tests.engines.llama_cpp.vocabularies import opened

WORDS = [
    "word",
    " two",
    "  ",
    "\n",
    " \n\t",
    "123",
    "🦩",
    "漢字",
    "é",
    "\u2581",
    ".",
    "<",
    "|>",
    " ",
]


# Phi-3's special tokens strip whitespace, and GPT-NeoX's are runs of spaces, which overlap.
@pytest.fixture(scope="module", params=["llama-spm", "phi-3", "gpt-neox", "starcoder"])
def tokenizer(request):
    with opened(request.param) as tokenizer:
        yield tokenizer


def random_text(rng, tokenizer, parts):
    specials = [each.text.decode() for each in tokenizer._specials]
    chance = rng.choice([0, 0.0005, 0.01, 0.5])
    return "".join(
        rng.choice(specials if rng.random() < chance else WORDS) * rng.choice([1, 1, 1, 2, 9])
        for _ in range(parts)
    )


@pytest.mark.parametrize("parse_special", [True, False])
def test_the_parts_have_the_tokens_of_the_whole(tokenizer, parse_special):
    rng = random.Random(1)
    for _ in range(12):
        text = random_text(rng, tokenizer, rng.randint(300, 1_500))
        whole = tokenizer._call(text.encode(), parse_special)
        assert tokenizer.encode(text, parse_special=parse_special) == whole


def test_a_prompt_whose_head_is_kept_has_the_tokens_of_the_whole(tokenizer):
    rng, reader = random.Random(2), PromptReader(tokenizer, 100_000)
    for _ in range(12):
        memo, control = Memo(), rng.choice(sorted(reader.controls))
        text = "".join(rng.choices(WORDS, k=600)) + control + "".join(rng.choices(WORDS, k=2))
        for start in ("", " ", "word", "\n 🦩"):
            whole = reader.with_beginning(tokenizer._call((text + start).encode(), True))
            request = Request(Rendered(text), {}, start, memo=memo)
            assert reader.read(request, frozenset())[0] == whole


@pytest.mark.parametrize("tokenizer", ["llama-spm"], indirect=True)
@pytest.mark.parametrize("unit", ["</s>", "</s>a", "🦩", "\n"])
def test_llama_cpp_is_given_little_at_a_time_of_what_it_is_slow_on(tokenizer, unit, monkeypatch):
    sizes, call = [], tokenizer._call
    monkeypatch.setattr(
        tokenizer, "_call", lambda data, special: sizes.append(len(data)) or call(data, special)
    )
    assert len(tokenizer.encode(unit * 10_000, parse_special=True)) >= 10_000
    assert max(sizes, default=0) <= 2 * SHORT


def test_one_long_word_does_not_end_the_process():
    code = (
        "from tests.engines.llama_cpp.vocabularies import opened\n"
        "with opened('falcon') as tokenizer:\n"
        "    tokens = tokenizer.encode('=' * 60_000, parse_special=True)\n"
        "    assert tokenizer.decode(tokens) == b'=' * 60_000"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("unit", ["a", "1", " ", "=,", "/\n", "a ", "漢"])
def test_a_word_too_long_for_any_stack_is_refused(unit):
    longest = (unit * MAX_UNBROKEN_TEXT)[:MAX_UNBROKEN_TEXT]
    refuse_unbroken(("1,1" if unit[0] in " =/" else "1,1,") + longest, runs_of([b"a1", b"of the"]))
    with pytest.raises(RequestError, match="MAX_UNBROKEN_TEXT"):
        refuse_unbroken(f"1,1,{longest}{unit}", runs_of([b"a1", b"of the"]))


@pytest.mark.parametrize("unit", ["Да, так. ", '{"a":1,"b":[2]}', "漢字。\n", "word "])
def test_ordinary_text_is_not(unit):
    assert refuse_unbroken(unit * MAX_UNBROKEN_TEXT, runs_of([b"a1"])) is None


def test_base64_is_many_words_unless_the_vocabulary_joins_letters_to_digits():
    text = base64.b64encode(random.Random(0).randbytes(MAX_UNBROKEN_TEXT)).decode()
    assert refuse_unbroken(text, runs_of([b"abc", b"12"])) is None
    with pytest.raises(RequestError) as refusal:
        refuse_unbroken(text, runs_of([b"abc12"]))
    assert refusal.value.code == "context_length_exceeded"

"""A Hugging Face `tokenizer.json`, read with `tokenizers` alone."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from stopwhen.errors import ModelError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

#: Characters that take a few milliseconds to tokenize.
_LONG_TEXT = 4_096


class _Library(NamedTuple):
    tokenizer: Any
    encode: Callable[..., Any]
    #: The same, but reading control tokens as plain text.
    encode_plain: Callable[..., Any]


class Vocabulary:
    """The tokenizer in a folder. It is safe to use from any thread.

    Attributes:
        settings: Its `tokenizer_config.json`.
        named_tokens: The text of `bos_token`, `eos_token` and the like.
        pieces: The bytes of each token.
        control_ids: Tokens that are markup, and never part of ordinary text.
        end_id: Its `eos_token`, which is the `end_id` of the stock `preprocessing` model.
        end_ids: That, and any others in `generation_config.json`, such as the end of a turn.
    """

    suppressed_ids: Sequence[int] = ()

    def __init__(self, folder: Path) -> None:
        description = read_json(folder / "tokenizer.json")
        if not description:
            raise ModelError(
                f"{folder} has no tokenizer.json; write one with transformers' "
                "AutoTokenizer.from_pretrained(...).save_pretrained(folder)"
            )
        self._folder = folder
        ids = _ids(description, folder)
        self.pieces = _pieces(ids, description, folder)
        added = description.get("added_tokens", ())
        self.control_ids = frozenset(ids[each["content"]] for each in added if each["special"])

        self.settings = read_json(folder / "tokenizer_config.json")
        declared = read_json(folder / "special_tokens_map.json") | self.settings
        self.named_tokens: dict[str, str] = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in declared.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

        listed = read_json(folder / "generation_config.json").get("eos_token_id")
        ends = [ids.get(self.named_tokens.get("eos_token", ""))]
        ends += listed if isinstance(listed, list) else [listed]
        self.end_ids = frozenset(token for token in ends if token is not None)
        self.end_id = next((token for token in ends if token is not None), None)

    @cached_property
    def begin_id(self) -> int | None:
        """The token that it puts before a text, if any."""
        first = self.with_additions("a")[0]
        return first if first in self.control_ids else None

    def encode(self, text: str, *, parse_special: bool) -> list[int]:
        """Tokenize, adding no token. Without `parse_special`, control tokens stay plain text."""
        encode = self._library.encode if parse_special else self._library.encode_plain
        return list(encode(text, add_special_tokens=False).ids)

    def with_additions(self, text: str) -> list[int]:
        """Tokenize as the stock `preprocessing` model does, adding what the tokenizer adds."""
        return list(self._library.encode(text).ids)

    def encode_fragment(self, data: bytes) -> list[int]:
        """Tokenize the middle of a text: no space is added, and no control token is read."""
        text = data.decode(errors="replace")
        tokens = self.encode(text, parse_special=False)
        if self._join(tokens) != data:
            # SentencePiece puts a space before a text. A line break takes it, and is dropped.
            padded = self.encode("\n" + text, parse_special=False)
            return next((padded[n:] for n in (1, 2) if self._join(padded[n:]) == data), tokens)
        return tokens

    def decode(self, tokens: Sequence[int]) -> bytes:
        """The text of tokens that begin a text, control tokens included."""
        return str(self._library.tokenizer.decode(list(tokens), skip_special_tokens=False)).encode()

    @cached_property
    def _library(self) -> _Library:
        """It is large, and the many instances of the drop-in model need only `pieces`."""
        return _build(self._folder / "tokenizer.json")

    def _join(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None


def _build(path: Path) -> _Library:
    import tokenizers

    library: Any = tokenizers  # Its types are not the same before and after 1.0.
    source = json.dumps(read_json(path) | {"truncation": None, "padding": None})
    try:
        tokenizer = library.Tokenizer.from_str(source)
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()
            plainly = partial(tokenizer.encode, encode_special_tokens=True)
            return _Library(tokenizer, tokenizer.encode, plainly)
    except Exception as error:  # It raises Exception itself.
        raise ModelError(f"cannot load {path}: {error}") from None
    plain = library.Tokenizer.from_str(source)
    plain.encode_special_tokens = True
    return _Library(tokenizer, partial(_encode, tokenizer), partial(_encode, plain))


def _encode(tokenizer: Any, text: str, **options: bool) -> Any:
    """Before 1.0, `encode` holds the GIL. `encode_batch` does not, but starts threads."""
    if len(text) < _LONG_TEXT:
        return tokenizer.encode(text, **options)
    return tokenizer.encode_batch([text], **options)[0]


def _ids(description: dict[str, Any], folder: Path) -> dict[str, int]:
    try:
        tokens = description["model"]["vocab"]
        if isinstance(tokens, list):  # A unigram model lists them in order, each with a score.
            tokens = {text: place for place, (text, _) in enumerate(tokens)}
        added = {each["content"]: each["id"] for each in description.get("added_tokens", ())}
    except (KeyError, TypeError) as error:
        raise ModelError(f"the tokenizer.json in {folder} has no vocabulary: {error!r}") from None
    return {**tokens, **added}


def _pieces(ids: dict[str, int], description: dict[str, Any], folder: Path) -> list[bytes]:
    decoder = json.dumps(description.get("decoder"), ensure_ascii=False)
    if "ByteLevel" in decoder:
        spell = _byte_level
    elif "▁" in decoder:
        spell = _sentencepiece
    else:
        raise ModelError(f"the tokenizer in {folder} is neither byte-level nor SentencePiece")
    added = {each["content"] for each in description.get("added_tokens", ()) if each["special"]}
    pieces = [b""] * (max(ids.values()) + 1)
    for text, token in ids.items():
        pieces[token] = text.encode() if text in added else spell(text)
    return pieces


def _sentencepiece(text: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(text)
    return bytes.fromhex(byte[1]) if byte else text.replace("▁", " ").encode()


# GPT-2's alphabet: a visible byte stands for itself, and the others take the places from 256 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}


def _byte_level(text: str) -> bytes:
    try:
        return bytes(_BYTES[character] for character in text)
    except KeyError:  # An added token is written as it is.
        return text.encode()

"""Detection of a file's text encoding, which refuses where it would have to guess."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from stopwhen.cli.records.record import FileError

WINDOWS = "Windows-1252"

_BLOCK_BYTES = 1 << 16
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "UTF-8-sig"),
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "a spreadsheet or a zip archive; save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Office document; save it as CSV"),
    (b"PAR1\x15", "a Parquet file; export it as JSONL"),
    (b"\x1f\x8b", "compressed; unpack it first"),
    (b"{\\rtf", "rich text; save it as plain text"),
    (b"%PDF-", "a PDF; save it as plain text"),
)
#: What other code pages turn into when read as Windows-1252, and Western text does not have:
#: words made of accented letters (Cyrillic, Greek, Chinese), Shift JIS's lead bytes, and signs
#: inside a word (Central European, Mac Roman).
_GARBLED = re.compile(
    r"([À-ÿ])(?!\1)[¡-ÿ]{3}|[¡-¿][À-ÿ][¡-ÿ]{2}|ƒ|‚[ -ÿ]|[a-z][³¹¿¥£¼¾‡ˆŽŸ][a-z]|[a-z][ŽŸ]"
)


def detect_encoding(file: BinaryIO) -> str:
    """Return an encoding in which the whole of a seekable file can be read."""
    start = file.read(4096)
    for signature, kind in _NOT_TEXT:
        if start.startswith(signature):
            raise FileError(f"it is {kind}")
    stated = next((name for mark, name in _MARKS if start.startswith(mark)), None)
    stated = stated or _unmarked_utf16(start)
    encoding = stated or "UTF-8"
    line, only_ascii = 1, True
    try:
        for text in _decode(file, encoding):
            line += text.count("\n")
            only_ascii = only_ascii and text.isascii()
    except UnicodeDecodeError as error:
        readable = error.object[: error.start].decode(error.encoding, "ignore")
        line += readable.count("\n")
        # Some real UTF-8 means a damaged or mixed file, which another encoding would garble.
        if not stated and only_ascii and readable.isascii() and _is_western(file):
            return WINDOWS
        name = encoding.removesuffix("-sig")
        raise FileError(
            f"line {line} is not valid {name}: the file is cut short, or is in another encoding. "
            "Save it as UTF-8"
        ) from None
    return encoding


def _unmarked_utf16(start: bytes) -> str | None:
    """In UTF-16, separators and line ends leave a zero in every other byte."""
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) <= max(1, len(start) // 50, min(even, odd) * 2):
        return None
    return "UTF-16-BE" if even > odd else "UTF-16-LE"


def _is_western(file: BinaryIO) -> bool:
    try:
        return not any(
            _GARBLED.search(text) or _holds_utf8(text) for text in _decode(file, WINDOWS)
        )
    except UnicodeDecodeError:
        return False


def _holds_utf8(text: str) -> bool:
    return bool(re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]", text.encode(WINDOWS)))


def _decode(file: BinaryIO, encoding: str) -> Iterator[str]:
    file.seek(0)
    return codecs.iterdecode(iter(lambda: file.read(_BLOCK_BYTES), b""), encoding)

"""A rule written as one line of text, as in a flag or a header."""

from __future__ import annotations

import json
import reprlib
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.rules.registry import RULE_TYPES


def rule_json(text: str, param: str) -> Any:
    """Read JSON or a bare rule type, and give the rule's JSON form. Errors call it `param`."""
    if text.strip() in RULE_TYPES:
        return {"type": text.strip()}
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise RequestError(f"is not valid JSON: {error}", param=param) from None
        raise RequestError(
            f'{reprlib.repr(text)} is neither JSON, such as {{"type": "text", "text": "END"}}, nor '
            "a bare type: loop, json, code_block or answer",
            param=param,
        ) from None

"""Whether a reply that a rule ended is short of what its schema or grammar asks for."""

from __future__ import annotations

import json

from stopwhen import grammar
from stopwhen.errors import RequestError
from stopwhen.generation.shape import grammar_of
from stopwhen.params import Params


def unfinished_shape(text: str, params: Params) -> str | None:
    """Return ``schema`` or ``grammar``, if the text stops in the middle of one."""
    shape = grammar_of(params)
    if not isinstance(shape, grammar.JsonSchema):
        try:
            return "grammar" if shape and not grammar.accepts(shape, text) else None
        except RequestError:  # It is too costly to tell.
            return None
    try:
        json.loads(text)  # A server may lay JSON out in a way that our grammar would not.
    except (ValueError, RecursionError):
        return "schema"
    return None

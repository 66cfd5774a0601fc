"""What becomes of the fields of a request that stopwhen, or its engine, cannot act on."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from stopwhen.engines import Engine
from stopwhen.errors import RequestError
from stopwhen.generation.support import lacking
from stopwhen.params import Functions, Params, is_neutral, parse_params
from stopwhen.params.model import Sampling
from stopwhen.params.parse import KNOWN, refusal_of
from stopwhen.params.spellings import NEUTRAL_ONLY, without_copies

logger = logging.getLogger("stopwhen")

UnknownParams: TypeAlias = Literal["refuse", "ignore", "forward"]

#: The parameters that only a server acts on, and that so may be left to one of unknown kind.
_FOR_THE_SERVER = (
    *Sampling.__annotations__,
    *("ignore_eos", "stop_token_ids", "cache_prompt", "chat_template_kwargs"),
)
#: How many refused fields one error lists.
_LISTED = 100


def read_params(
    body: Mapping[str, Any],
    engine: Engine,
    unknown: UnknownParams,
    *,
    chat: bool,
    functions: Functions,
) -> Params:
    """Check the parameters of a body whose prompt has been taken out.

    Raises:
        RequestError: A value is wrong; or else one error for all the fields that are refused.
    """
    body = without_copies(body)
    foreign = {name: body[name] for name in body if name not in KNOWN or name in NEUTRAL_ONLY}
    own = {name: body[name] for name in body if name not in foreign}
    params: Any = parse_params(own, chat=chat, functions=functions)
    supported = engine.supports | ({"chat_template_kwargs"} if engine.template else set())
    lacked = [name for name in _FOR_THE_SERVER if name in params and name not in supported]
    if unknown == "forward" and engine.relays:
        foreign |= {name: params.pop(name) for name in lacked}
        params["passed_on"] = {**params.get("passed_on", {}), **foreign}
    else:
        if unknown == "ignore" and (names := [name for name in foreign if name not in KNOWN]):
            logger.warning("ignored unknown parameters: %.200a", names[:_LISTED])
            foreign = {name: foreign[name] for name in foreign.keys() & KNOWN}
        refused = [name for name in foreign if _asks(name, foreign[name])]
        refused += [name for name in lacked if not is_neutral(name, params)]
        if refused:
            first = refused[0]
            error = refusal_of(first, body[first]) if first in foreign else lacking(engine, first)
            raise _with_the_rest(error, refused, engine)
    checked: Params = params
    return checked


def _asks(name: str, value: object) -> bool:
    return value is not None and value not in NEUTRAL_ONLY.get(name, ())


def _with_the_rest(error: RequestError, refused: list[str], engine: Engine) -> RequestError:
    """Add to the error about the first field the names of the others, and the ways out."""
    notes = []
    if others := refused[1:]:
        notes.append("Also refused: " + ", ".join(name[:100] for name in others[:_LISTED]))
        notes[0] += f" and {len(others) - _LISTED} more" if len(others) > _LISTED else ""
    if not KNOWN.issuperset(refused):
        notes.append("A server started with --unknown-params ignore drops unknown fields")
    if engine.relays:
        notes.append("With --unknown-params forward, such fields are sent on")
    message = error.message
    for note in notes:
        message += (" " if message.endswith("?") else ". ") + note
    return RequestError(message, param=error.param, code=error.code)

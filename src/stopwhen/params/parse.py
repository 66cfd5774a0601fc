"""From what a caller sent to checked parameters, or to an error that names the one at fault."""

from __future__ import annotations

import contextlib
import difflib
import functools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stopwhen.errors import RequestError, unsupported
from stopwhen.params.catalogue import NAMES, is_chat_only, is_neutral
from stopwhen.params.model import Params
from stopwhen.params.samplers import sampler_names
from stopwhen.params.spellings import (
    ALIASES,
    BOOKKEEPING,
    GUIDED,
    NEUTRAL_ONLY,
    main_name,
    respell,
)
from stopwhen.params.unicode import mend_surrogates, refuse_surrogates
from stopwhen.params.vote import complete_vote
from stopwhen.rules import rule

Functions = Mapping[str, Callable[..., Any]]

KNOWN = frozenset({*NAMES, *ALIASES, *GUIDED, *BOOKKEEPING, *NEUTRAL_ONLY})


def parse_params(
    given: Mapping[str, Any], *, chat: bool, functions: Functions | None = None
) -> Params:
    """Check parameters, and return them under their main names with `stop_when` as a `Rule`.

    Args:
        given: Names and values. None means unset.
        chat: Whether they are for a chat, rather than a raw completion.
        functions: The stop functions that rules in JSON form may name.
    """
    spelt = respell(given)
    passed_on = {name: spelt.pop(name) for name in spelt.keys() & BOOKKEEPING}
    if isinstance(spelt.get("passed_on"), Mapping):  # These parameters have been parsed before.
        passed_on |= spelt.pop("passed_on")
    for name in spelt:
        if name not in NAMES:
            raise refusal_of(name, spelt[name])
    try:
        params = _validator().validate_python(spelt)
    except ValidationError as error:
        raise _explain(error, given) from None
    if "tools" in params:  # Their descriptions come from wherever their outputs do.
        with contextlib.suppress(RecursionError):
            params["tools"] = mend_surrogates(params["tools"])
    for name, value in params.items():
        refuse_surrogates(value, name)
        if not chat and is_chat_only(name) and not is_neutral(name, params):
            raise RequestError("applies to a chat, and this is a raw completion", param=name)

    if params.get("max_tokens") == -1:
        del params["max_tokens"]
    if params.get("min_tokens", 0) > params.get("max_tokens", float("inf")):
        raise RequestError(f"is more than max_tokens, {params['max_tokens']}", param="min_tokens")
    if params.get("logprobs") is False and params.get("top_logprobs"):
        raise RequestError("needs logprobs, which is false", param="top_logprobs")
    if passed_on:
        params["passed_on"] = passed_on
    complete_vote(params)
    if "samplers" in params:
        order = spelt["samplers"]
        if not isinstance(order, str):  # Clients still list `tfs_z`, which llama.cpp now skips.
            order = [name for name in order if name != "tfs_z"]
        params["samplers"] = sampler_names(order)
    if params.get("stop_when", []) != []:
        params["stop_when"] = rule(params["stop_when"], functions=functions)
    else:
        params.pop("stop_when", None)
    return params


def alternatives_wanted(params: Params) -> int | None:
    """How many alternatives to report beside each token's logprob; None for no logprobs at all."""
    logprobs = params.get("logprobs", "top_logprobs" in params)
    if logprobs is False:
        return None
    return params.get("top_logprobs", 0 if logprobs is True else logprobs)


def refusal_of(name: str, value: object) -> RequestError:
    """The error for a field that is unknown, or that asks for a feature of another server."""
    if name in NEUTRAL_ONLY:
        return unsupported(name, f"{reprlib.repr(value)} is not supported; leave the parameter out")
    nearest = difflib.get_close_matches(name[:100], [*NAMES, *ALIASES], n=1)
    fault = "unknown parameter" + (f"; did you mean {nearest[0]}?" if nearest else "")
    return RequestError(fault, param=name[:100], code="unknown_parameter")


@functools.cache
def _validator() -> TypeAdapter[Params]:
    return TypeAdapter(Params)


def _explain(error: ValidationError, given: Mapping[str, Any]) -> RequestError:
    """Report the first faulty parameter, under the name that the caller used for it."""
    faults = error.errors(include_url=False, include_input=False)
    name, *path = faults[0]["loc"]
    if name == "vote" and isinstance(given.get("vote"), Mapping):  # So it was not meant as a flag.
        faults = [fault for fault in faults if fault["loc"][:2] != ("vote", "bool")][:1]
        path = list(faults[0]["loc"][2:])
    reasons = dict.fromkeys(
        fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
        for fault in faults
        if fault["loc"][0] == name
    )
    param = next(spelling for spelling in given if main_name(spelling) == name)
    if path and isinstance(path[0], int):
        param += f"[{path[0]}]"
    elif path and isinstance(given[param], Mapping) and name in ("repetition_detection", "vote"):
        param += f".{path[0]}"
    return RequestError(", or ".join(list(reasons)[:2]), param=param)

"""What becomes of the fields of a request that stopwhen, or its engine, cannot act on."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from stopwhen.engines import Engine
from stopwhen.params import Functions, Params, parse_params
from stopwhen.params.parse import KNOWN

logger = logging.getLogger("stopwhen")

UnknownParams: TypeAlias = Literal["refuse", "ignore", "forward"]


def read_params(
    body: Mapping[str, Any],
    engine: Engine,
    unknown: UnknownParams,
    *,
    chat: bool,
    functions: Functions,
) -> Params:
    """Check the parameters of a body that has had its prompt taken out."""
    if unknown == "ignore" and (names := sorted(body.keys() - KNOWN)):
        logger.warning("ignored unknown parameters: %.200a", names)
        body = {name: value for name, value in body.items() if name in KNOWN}
    return parse_params(body, chat=chat, functions=functions)

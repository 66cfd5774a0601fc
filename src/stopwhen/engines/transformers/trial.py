"""Finds the fastest way to run a model that gives the model's own logits.

transformers has well over a hundred architectures, and none says whether it can be padded or
resumed. So each way is tried on a few tokens, against a plain call that uses no cache.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import torch

from stopwhen.engines.local import BatchEntry, Logits, Runner
from stopwhen.engines.transformers.batched import BatchedRunner
from stopwhen.engines.transformers.forward import Forward
from stopwhen.engines.transformers.separate import SeparateRunner
from stopwhen.errors import ModelError

logger = logging.getLogger("stopwhen")

_TOKENS = list(range(40, 52))

#: The error allowed to rounding, as a share of the logits' spread.
_FULL_PRECISION, _HALF_PRECISION = 0.005, 0.15


def choose_runner(model: Any, slots: int, context: int) -> Runner:
    forward, name = Forward(model), type(model).__name__
    fault = _fault(model, forward, BatchedRunner)
    if not fault:
        return BatchedRunner(forward, slots, context)
    logger.info("%s runs its requests in turn, not in one batch: %s", name, fault)
    if fault := _fault(model, forward, SeparateRunner):
        raise ModelError(f"{name} cannot be run a token at a time: {fault}")
    return SeparateRunner(forward, slots, context)


def _fault(model: Any, forward: Forward, kind: type[BatchedRunner | SeparateRunner]) -> str | None:
    """Why this kind of runner will not do, if it will not."""
    try:
        if kind is BatchedRunner and not BatchedRunner.suits(forward):
            return "its cache holds more than keys and values"
        runner = kind(forward, 2, len(_TOKENS))
        runner.run([BatchEntry(0, 0, _TOKENS[:10], 1), BatchEntry(1, 0, _TOKENS[:2], 1)])
        runner.run([BatchEntry(0, 10, _TOKENS[10:11], 1), BatchEntry(1, 2, _TOKENS[2:3], 1)])
        long, short = runner.run(
            [BatchEntry(0, 11, _TOKENS[11:], 1), BatchEntry(1, 3, _TOKENS[3:4], 1)]
        )
        (resumed,) = runner.run([BatchEntry(1, 4, _TOKENS[4:7], 3)])
        found, expected = np.concatenate([long, short, resumed]), _plain(model)[[11, 3, 4, 5, 6]]
    except Exception as error:  # An architecture can fail in any way.
        return f"{type(error).__name__}: {error}"
    allowed = _FULL_PRECISION if model.dtype == torch.float32 else _HALF_PRECISION
    usable = np.abs(expected) < 1e4  # Some models rule tokens out with a huge logit.
    if not usable.any() or not (found - expected)[usable].std() <= allowed * expected[usable].std():
        return "its logits with a cache are not those without one"
    return None


def _plain(model: Any) -> Logits:
    with torch.inference_mode():
        tokens = torch.tensor([_TOKENS], device=model.device)
        logits: Logits = model(input_ids=tokens, use_cache=False).logits[0].float().cpu().numpy()
    return logits

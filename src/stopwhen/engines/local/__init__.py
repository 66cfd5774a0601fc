"""The step loop of the engines that run in this process, over any `Runner`."""

from stopwhen.engines.local.engine import LocalEngine
from stopwhen.engines.local.model import Model
from stopwhen.engines.local.runner import BatchEntry, Logits, Runner, Tokenizer

__all__ = ["BatchEntry", "LocalEngine", "Logits", "Model", "Runner", "Tokenizer"]

"""Stop at a model's final answer."""

from stopwhen.rules.answer.rule import Answer, answer
from stopwhen.rules.answer.scanner import last_answer

__all__ = ["Answer", "answer", "last_answer"]

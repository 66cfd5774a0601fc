"""Schemas that no mask can hold: mask what can be masked, and check the rest.

`drafts` reads a schema as a graph of `nodes`, against which the `checker` validates values.
`branches`, with the help of `rewriting`, turns the graph into plain alternatives, and `mask` writes
those as a schema for the engine. The `rule`'s `matcher` follows the reply through the same
alternatives, and has the model go back over a value that is at fault.
"""

from stopwhen.grammar.checking.rule import Conformance, breach, exact_mask, split

__all__ = ["Conformance", "breach", "exact_mask", "split"]

"""What `install` stores for the drop-in model: the parameters of its config, and its wiring."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from stopwhen.errors import RequestError
from stopwhen.integrations.triton.limits import MAX_STOP_WHEN_BYTES
from stopwhen.rules import Rule, Watcher, load_functions, rule
from stopwhen.rules.named_functions import Functions
from stopwhen.tensorrt_llm import is_true

_WIRING = "wiring.json"

#: Each parameter, with the comment that it has in the config.
PARAMETERS = {
    "stop_when": "The rule for requests that give none: JSON, or a bare type such as loop.",
    "functions": "The @stop_functions that rules may name: a module, or a file beside this one.",
    "tokenizer_dir": "The folder that holds tokenizer.json.",
    "skip_special_tokens": "Whether special tokens are left out of text_output.",
    "exclude_input_in_output": "Whether a whole reply leaves out the prompt, by default.",
}


@dataclass(frozen=True)
class Wiring:
    """How the drop-in model is connected to the others in its repository.

    It is worked out on installing: in cloud storage, a model cannot read its neighbours' files.

    Attributes:
        core: The name of the model that generates.
        core_inputs: Its inputs, each with its data type.
        core_outputs: Those of its outputs that are passed on to the client.
        to_core: Each of the client's inputs that it is given as it is, and its name for that.
        preprocessing: The name of the model that tokenizes, if there is one.
        to_preprocessing: Each of its inputs, and the client's input that it is given.
        from_preprocessing: Inputs of the core model, and the output of it that each is given.
        postprocessing: The name of a model that can decode tokens, if there is one.
    """

    core: str
    core_inputs: dict[str, str]
    core_outputs: list[str]
    to_core: dict[str, str]
    preprocessing: str | None = None
    to_preprocessing: dict[str, str] = field(default_factory=dict)
    from_preprocessing: dict[str, str] = field(default_factory=dict)
    postprocessing: str | None = None

    @property
    def takes_text(self) -> bool:
        """Whether the core is the LLM-API model: text in, text out, and no batch axis."""
        return "input_ids" not in self.core_inputs

    def save(self, folder: Path) -> None:
        (folder / _WIRING).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Wiring:
        return cls(**json.loads((folder / _WIRING).read_bytes()))


class Parameters:
    """The config's parameters. A bad rule or file of functions fails here, and so at start-up.

    Args:
        folder: What relative paths start from.
    """

    def __init__(self, parameters: Mapping[str, str], folder: Path) -> None:
        self.functions: Functions = {}
        if source := parameters.get("functions"):
            self.functions = load_functions(folder / source if source.endswith(".py") else source)
        self.default_rule = read_rule(parameters.get("stop_when", ""), self.functions)
        self.tokenizer_dir = parameters.get("tokenizer_dir", "")
        self.skip_special_tokens = is_true(parameters.get("skip_special_tokens", "true"))
        self.exclude_input = is_true(parameters.get("exclude_input_in_output", "false"))

    def rule_for(self, stop_when: str) -> Rule | None:
        """The rule for a request's `stop_when`: the default if it is empty, and none for `[]`."""
        return read_rule(stop_when, self.functions) if stop_when.strip() else self.default_rule


def read_rule(source: str, functions: Functions) -> Rule | None:
    """Read a rule's JSON or a bare type, and refuse one that cannot run inside Triton."""
    source = source.strip()
    if len(source.encode()) > MAX_STOP_WHEN_BYTES:
        fault = f"is longer than {MAX_STOP_WHEN_BYTES} bytes (MAX_STOP_WHEN_BYTES)"
        raise RequestError(fault, param="stop_when")
    try:
        value = {"type": source} if source.isidentifier() else json.loads(source or "[]")
    except (ValueError, RecursionError) as error:
        fault = f"is neither a rule's JSON nor a bare type such as loop: {error}"
        raise RequestError(fault, param="stop_when") from None
    if value == []:
        return None
    parsed = rule(value, functions=functions)
    Watcher(parsed)  # This refuses async functions and loop recovery.
    return parsed

"""Adds the drop-in model to a model repository."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from stopwhen.errors import ModelError, RequestError
from stopwhen.integrations.triton.interface import REQUIRED, TensorSpec
from stopwhen.integrations.triton.pbtxt import quote
from stopwhen.integrations.triton.repository import ModelRepository
from stopwhen.integrations.triton.settings import PARAMETERS, Parameters

_MODEL = '''"""Triton's way into stopwhen. The settings are in ../config.pbtxt."""

from stopwhen.integrations.triton.model import TritonPythonModel  # noqa: F401
'''


def install(
    repository: Path,
    *,
    name: str = "stopwhen",
    stop_when: str = "",
    functions: str = "",
    tokenizer: str = "",
    core: str | None = None,
    instances: int = 32,
) -> list[str]:
    """Write the model into a new folder, and return what the operator should be warned of.

    Args:
        stop_when: The rule for requests that give none, as JSON or a bare type.
        functions: A module of stop functions, or a file, which is copied into the model.
        tokenizer: The tokenizer's folder as the server sees it, if no config names one.
        core: The model that generates, where there are several.
        instances: How many requests it serves at once.
    """
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise RequestError("must be letters, digits, dots, dashes or underscores", param="--name")
    found = ModelRepository(repository, core)
    wiring = found.wiring()
    parameters = {
        "stop_when": stop_when,
        "functions": functions,
        "tokenizer_dir": tokenizer or found.parameter("tokenizer_dir"),
        "skip_special_tokens": found.parameter("skip_special_tokens") or "true",
        "exclude_input_in_output": found.parameter("exclude_input_in_output") or "false",
    }
    if not (parameters["tokenizer_dir"] or wiring.takes_text or wiring.postprocessing):
        fault = "no model's config has a tokenizer_dir; give the folder, as the server sees it"
        raise RequestError(fault, param="--tokenizer")
    Parameters(parameters, Path.cwd())  # A fault is better found now than when Triton starts.

    folder = repository / name
    try:
        folder.mkdir()
    except FileExistsError:
        raise ModelError(f"{folder} exists; remove it, or choose another --name") from None
    except OSError as error:
        raise ModelError(f"cannot create {folder}: {error.strerror}") from None
    try:
        if functions.endswith(".py"):
            parameters["functions"] = "functions.py"
            shutil.copyfile(functions, folder / "functions.py")
        (folder / "1").mkdir()
        (folder / "1" / "model.py").write_text(_MODEL, encoding="utf-8")
        wiring.save(folder / "1")
        config = "\n".join(_config(name, found, parameters, instances)) + "\n"
        (folder / "config.pbtxt").write_text(config, encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder)  # Half a model would keep Triton from starting.
        raise ModelError(f"cannot write to {folder}: {error.strerror}") from None
    return list(_warnings(found, instances))


def _config(
    name: str, found: ModelRepository, parameters: Mapping[str, str], instances: int
) -> Iterator[str]:
    batch = max(1, *(model.max_batch_size for model in (found.core, *found.wrappers)))
    yield f'name: "{name}"'
    yield 'backend: "python"'
    yield f"max_batch_size: {batch}"
    yield "model_transaction_policy { decoupled: true }"
    yield "\n# How many requests are served at once. Each instance is a process."
    yield f"instance_group [ {{ count: {instances} kind: KIND_CPU }} ]"
    for key, comment in PARAMETERS.items():
        yield f"\n# {comment}"
        yield f'parameters {{ key: "{key}" value {{ string_value: {quote(parameters[key])} }} }}'
    yield ""
    for key, tensor in found.inputs().items():
        optional = "" if key in REQUIRED else " optional: true"
        yield f"input {{ {_declaration(key, tensor)}{optional} }}"
    yield ""
    for key, tensor in found.outputs().items():
        yield f"output {{ {_declaration(key, tensor)} }}"


def _declaration(name: str, tensor: TensorSpec) -> str:
    return f"name: {quote(name)} data_type: {tensor.data_type} dims: {list(tensor.dims)}"


def _warnings(found: ModelRepository, instances: int) -> Iterator[str]:
    if not found.core.decoupled:
        yield (
            f"{found.core.name} cannot stream, so requests will fail until it is decoupled: set "
            "`decoupled: true` in its config.pbtxt or, for the LLM-API model, its model.yaml"
        )
    if found.core.max_batch_size > instances:
        yield (
            f"{found.core.name} takes {found.core.max_batch_size} requests at once and the new "
            f"model {instances}; to fill the GPU, raise the count in its instance_group"
        )
    if found.bypassed:
        yield (
            f"the new model does not pass replies through {', '.join(found.bypassed)}; "
            "move any stopping logic of your own from there into --functions"
        )

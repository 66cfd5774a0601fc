"""Reads a model repository, and works out how the drop-in model fits into it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from stopwhen.errors import ModelError
from stopwhen.integrations.triton import interface, pbtxt
from stopwhen.integrations.triton.interface import TensorSpec
from stopwhen.integrations.triton.settings import Wiring
from stopwhen.tensorrt_llm import is_core, is_filled, is_true, spelling


@dataclass(frozen=True)
class EnsembleStep:
    """A step of an ensemble. The maps go from the model's names to the ensemble's."""

    model: str
    inputs: dict[str, str]
    outputs: dict[str, str]


class ModelFolder:
    """A model, as its `config.pbtxt` describes it. Parameters without a value are left out."""

    def __init__(self, folder: Path) -> None:
        path = folder / "config.pbtxt"
        try:
            config = pbtxt.parse(path.read_text(encoding="utf-8-sig"))
            self.inputs, self.outputs = _tensors(config, "input"), _tensors(config, "output")
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {path}: {error}") from None
        self.name = folder.name
        size = config.text("max_batch_size")
        self.max_batch_size = int(size) if size.isdigit() else 0
        self.parameters = {
            entry.text("key"): value
            for entry in config.messages("parameters")
            if is_filled(value := entry.message("value").text("string_value"))
        }
        self.steps = [
            EnsembleStep(
                step.text("model_name"), _pairs(step, "input_map"), _pairs(step, "output_map")
            )
            for step in config.message("ensemble_scheduling").messages("step")
        ]
        # The LLM-API model takes this from a model.yaml instead.
        settings = "".join(each.read_text(errors="replace") for each in folder.glob("*/model.yaml"))
        self.decoupled = is_true(
            config.message("model_transaction_policy").text("decoupled")
        ) or bool(re.search(r"(?im)^\s*decoupled:\s*true", settings))


class ModelRepository:
    """The models that serve one generator.

    Args:
        core: The generator's name, needed only where there are several and none is `tensorrt_llm`.

    Attributes:
        wrappers: The ensembles and BLS models in front of it.
        bypassed: Models that an ensemble runs and the drop-in model does not.
    """

    def __init__(self, folder: Path, core: str | None = None) -> None:
        if not folder.is_dir():
            raise ModelError(f"{folder} is not a folder")
        found = (ModelFolder(path.parent) for path in sorted(folder.glob("*/config.pbtxt")))
        models = {model.name: model for model in found}
        self.core = _choose_core(models, core, folder)
        self.wrappers = [model for model in models.values() if _wraps(model, self.core)]
        # An ensemble's steps say how the models are really connected, whatever they are called.
        ensembles = (model.steps for model in self.wrappers if model.steps)
        self._steps = {step.model: step for step in next(ensembles, ())}
        self.preprocessing = self._preprocessing(models)
        used = {self.core.name, self.preprocessing.name if self.preprocessing else None}
        self.bypassed = [name for name in self._steps if name not in used]
        self._postprocessing = models.get("postprocessing")

    def parameter(self, name: str) -> str:
        """A parameter of the core model, or of one that tokenizes for it, or else ""."""
        models = filter(None, (self._postprocessing, self.preprocessing, self.core))
        return next((model.parameters[name] for model in models if name in model.parameters), "")

    def inputs(self) -> dict[str, TensorSpec]:
        """The stock wrappers' inputs and any of this repository's own, as it declares them."""
        inputs = dict(interface.INPUTS)
        for wrapper in self.wrappers:
            inputs |= wrapper.inputs
        return inputs

    def outputs(self) -> dict[str, TensorSpec]:
        # Logits are FP16 or FP32, as the engine was built.
        passed = {name: self.core.outputs[name] for name in self._passed_on()}
        return interface.OUTPUTS | passed

    def wiring(self) -> Wiring:
        core, offered = self.core, self.inputs()
        step = self._steps.get(core.name, EnsembleStep(core.name, {}, {}))
        to_core = {name: spelt for name in offered if (spelt := spelling(name, core.inputs))}
        to_core |= {given: name for name, given in step.inputs.items() if given in offered}
        types = {name: tensor.data_type for name, tensor in core.inputs.items()}
        if not (first := self.preprocessing):
            return Wiring(core.name, types, self._passed_on(), to_core)

        last = self._postprocessing
        before = self._steps.get(first.name, EnsembleStep(first.name, {}, {}))
        made = {link: name for name, link in before.outputs.items()}
        inward = interface.TO_PREPROCESSING | before.inputs
        outward = interface.FROM_PREPROCESSING | {
            name: made[link] for name, link in step.inputs.items() if link in made
        }
        for name, given in inward.items():
            if given not in offered:
                raise ModelError(
                    f"{first.name} takes {name} from an earlier step of the ensemble, which the "
                    f"drop-in model would not run; move that step's work into {first.name}"
                )
        return Wiring(
            core.name,
            types,
            self._passed_on(),
            to_core,
            first.name,
            {name: given for name, given in inward.items() if name in first.inputs},
            {to: of for to, of in outward.items() if to in core.inputs and of in first.outputs},
            last.name if last and "TOKENS_BATCH" in last.inputs else None,
        )

    def _passed_on(self) -> list[str]:
        shared = (name for name in interface.OUTPUTS if name in self.core.outputs)
        return [name for name in shared if name not in interface.OWN_OUTPUTS]

    def _preprocessing(self, models: dict[str, ModelFolder]) -> ModelFolder | None:
        if "input_ids" not in self.core.inputs:
            return None
        if step := self._steps.get(self.core.name):
            for other in self._steps.values():
                if step.inputs.get("input_ids") in other.outputs.values():
                    return models.get(other.model)
        return models.get("preprocessing")


def _choose_core(models: dict[str, ModelFolder], name: str | None, folder: Path) -> ModelFolder:
    cores = [model.name for model in models.values() if is_core(model.inputs)]
    if not cores:
        raise ModelError(
            f"{folder} has no TensorRT-LLM model; give the folder that holds "
            "tensorrt_llm/config.pbtxt, as for tritonserver's --model-repository"
        )
    name = name or (cores[0] if len(cores) == 1 else "tensorrt_llm")
    if name not in cores:
        raise ModelError(f"choose the model that generates: {', '.join(cores)}", param="--core")
    return models[name]


def _wraps(model: ModelFolder, core: ModelFolder) -> bool:
    if model.steps:
        return any(step.model == core.name for step in model.steps)
    behind = model.parameters.get("tensorrt_llm_model_name", "tensorrt_llm")
    return {*interface.REQUIRED} <= model.inputs.keys() and behind == core.name


def _tensors(config: pbtxt.Message, kind: str) -> dict[str, TensorSpec]:
    return {
        each.text("name"): TensorSpec(
            each.text("data_type") if is_filled(each.text("data_type")) else "TYPE_FP32",
            tuple(map(int, each.texts("dims"))),
        )
        for each in config.messages(kind)
    }


def _pairs(step: pbtxt.Message, name: str) -> dict[str, str]:
    return {entry.text("key"): entry.text("value") for entry in step.messages(name)}

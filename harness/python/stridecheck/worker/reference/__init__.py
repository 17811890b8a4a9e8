"""What one device computes, for the driver to compare a subject with.

A reference supplies values only. It never judges and derives no bound.
"""

import contextlib
import functools
from typing import Any

import torch

from ..errors import short_text_of
from ..group import lasting_cuda_error
from ..importing import import_module
from ..large.on_ranks import release_memory
from ..observation import Observation
from ..operators.function import run_function
from ..own_model import Build
from ..plan import EmbeddingPlan, Plan, ProgramPlan, TransformerPlan
from ..tracing.one_device import traced_training, traced_transformer
from .embedding import embed_on_one_device
from .excerpt_runs import ExcerptPerturbedRun, ExcerptPlainRun, forget_model, on_every_core
from .facts import facts_of_forward_passes
from .noise import Noise
from .own_perturbed_run import OwnPerturbedRun
from .own_reference import OwnReference
from .perturbed_run import GeneratedPerturbedRun
from .plain_run import PlainRun
from .program import run_program_on_one_device
from .reduction import reduce_on_one_device
from .run import Run
from .scan import Scan
from .stray_ids import CheckedLookups, StrayId
from .survey import calls_collectives, survey
from .transformer import TransformerRun


def answer(request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> Observation:
    """`attached` holds a reduction's terms or an engine's weights. `build_own_model` is the function of `--model`."""
    kind = request["kind"]
    if kind == "reduce":
        return reduce_on_one_device(request, attached)
    with torch.enable_grad():
        if kind == "embedding":
            return embed_on_one_device(EmbeddingPlan(**request["plan"]))
        if kind == "program":
            return run_program_on_one_device(ProgramPlan(**request["plan"]), request.get("noise"))
        if kind == "function":
            add_noise = functools.partial(Noise(request.get("noise")).add, "inputs")
            return run_function(one_device_of(request["module"]), request["plan"], None, add_noise)
        if kind == "transformer" and "trace" in request:
            return traced_transformer(TransformerPlan(**request["plan"]), request["trace"])
        if kind == "transformer":
            return TransformerRun(TransformerPlan(**request["plan"]), request.get("perturbation")).train()
        if kind == "train":
            return train(request, attached, build_own_model)
        if build_own_model is not None and kind in ("collectives", "survey", "facts", "scan"):
            return look_at_own_model(request, build_own_model)
    raise ValueError(f"there is no reference for a request of kind {kind!r}; docs/protocol.md lists the kinds")


def look_at_own_model(request: dict[str, Any], build: Build) -> Observation:
    if request["kind"] == "scan":
        return Scan(request, memoryview(b""), build).scan()
    plan = Plan.read(request["plan"])
    if request["kind"] == "collectives":
        return Observation(notes={"are_called": calls_collectives(plan, build)})
    if request["kind"] == "survey":
        batching = request["is_joined"], request.get("weighting", "fixed")
        return Observation(notes=survey(plan, build, *batching, request.get("is_large", False)))
    forget_model()
    notes = notes_of_forward_passes(OwnReference(plan, build, 0))
    release_memory()
    return Observation(notes=notes)


def notes_of_forward_passes(model: OwnReference) -> dict[str, Any]:
    with on_every_core():
        return {"facts": facts_of_forward_passes(model), "parameters": model.parameter_notes}


@functools.cache
def one_device_of(module: str) -> Any:
    return import_module(module).one_device


def train(request: dict[str, Any], attached: memoryview, build_own_model: Build | None) -> Observation:
    """Each drawn key of a config was tried alone, so two of them may not go together. That case is then left out."""
    is_first_run_of_a_config = request["plan"].get("architecture") and "starting_points" not in request
    try:
        with CheckedLookups() if is_first_run_of_a_config else contextlib.nullcontext():  # type: ignore[no-untyped-call]
            run = run_class_for(request)(request, attached, build_own_model)
            return run.train() if request.get("trace") is None else traced_training(run, request["trace"])
    except StrayId as stray:
        return Observation(notes={"rejection": str(stray)})
    except Exception as error:
        if not is_first_run_of_a_config or lasting_cuda_error():
            raise
        return Observation(notes={"problem": f"one device cannot train this config: {short_text_of(error)}"})


def run_class_for(request: dict[str, Any]) -> type[Run]:
    if "folder" in request:
        return ExcerptPlainRun if request["perturbation"] is None else ExcerptPerturbedRun
    if request["perturbation"] is None:
        return PlainRun
    return GeneratedPerturbedRun if request["plan"].get("layers") else OwnPerturbedRun

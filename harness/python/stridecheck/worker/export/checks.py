"""How a script checks each kind of case."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..plan import CollectivePlan, EmbeddingPlan, FunctionPlan, Plan, ProgramPlan, TransformerPlan, Watch
from .own_code import loading_source

OWN_PREFIX = "python:"


@dataclasses.dataclass
class Check:
    """How a script checks one kind of case."""

    plans: list[Any]
    # The file of runtime/ that has the check, and the check's name.
    runtime: str
    function: str
    # What the subject's file must define.
    tested: str
    # The check's arguments, as source.
    arguments: str
    # For each table, as its file and name, the keys that the case uses.
    rows: dict[tuple[str, str], set[str]] = dataclasses.field(default_factory=dict)
    # The values that the script holds beside its plan, by their names.
    data: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What the arguments need before them, as the lines of a file of this folder.
    setup: list[str] = dataclasses.field(default_factory=list)


def numbers(values: list[Any]) -> list[Any]:
    """NaN and infinity come as text, because JSON has neither."""
    return [float(value) if isinstance(value, str) else value for value in values]


def training_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    plan = Plan.read(members)
    compare = "check_own_training" if facts["subject"].startswith(OWN_PREFIX) else "check_training"
    function = "check_rejected_training" if facts["rejection"] else compare
    rows = {("layers.py", "LAYER_KINDS"): {layer.kind for layer in plan.layers}}
    return Check([plan], "training", function, "Engine", "PLAN, SCRIPT, Engine, folder", rows)


def embedding_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    function = "check_rejected_embedding" if facts["rejection"] else "check_embedding"
    return Check([EmbeddingPlan(**members)], "embedding", function, "Embedding", "PLAN, SCRIPT, Embedding")


def program_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    """The driver exports no program that one device rejects."""
    return Check([ProgramPlan(**members)], "program", "check_program", "Operators", "PLAN, SCRIPT, Operators")


def transformer_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    """One device rejects no such case."""
    plan = TransformerPlan(**members)
    arguments = "PLAN, SCRIPT, SLOPE_LIMITS, ParallelEngine, folder"
    data = {"SLOPE_LIMITS": facts["slope_limits"]}
    return Check([plan], "transformer", "check_transformer", "ParallelEngine", arguments, data=data)


def collectives_check(calls: list[dict[str, Any]], facts: dict[str, Any]) -> Check:
    plans = [CollectivePlan.read(members) for members in calls]
    for plan in plans:
        for views in plan.views:
            for view in views:
                view.storage = numbers(view.storage)
    operations = {plan.operation for plan in plans}
    rows = {("collectives.py", "CALLS"): operations, ("export/runtime/collectives.py", "RESULTS"): operations}
    if len(plans) == 1 and plans[0].mode == "blocking" and not plans[0].members:
        return Check(plans, "collectives", "check_call", "COLLECTIVES", "PLAN, SCRIPT, COLLECTIVES", rows)
    arguments = "[PLAN, *LATER_PLANS], SCRIPT, COLLECTIVES" if plans[1:] else "[PLAN], SCRIPT, COLLECTIVES"
    return Check(plans, "collectives", "check_sequence", "COLLECTIVES", arguments, rows)


def function_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    arguments = "PLAN, SCRIPT, FUNCTIONS, PLACEMENTS"
    data = {"PLACEMENTS": facts["placements"]}
    return Check([FunctionPlan(**members)], "function", "check_function", "FUNCTIONS", arguments, data=data)


def own_model_check(members: dict[str, Any], facts: dict[str, Any]) -> Check:
    plan = Plan.read(members)
    data = {
        "WATCHES": list(map(read_watch, facts["watches"])),
        "BATCHING": {"is_joined": facts["is_joined"], "weighting": facts["weighting"]},
    }
    if plan.strategy:
        tested, reports = "JOB", "run_jobs(PLAN, BUILD, JOB, folder, dist.barrier)"
        setup = ["import torch.distributed as dist", "from ..trainers.jobs_of_case import run_jobs"]
    else:
        tested, reports = "Engine", "train_own_model(PLAN, BUILD, Engine, folder)"
        setup = ["from ..own_model import train_own_model"]
    arguments = f"PLAN, WATCHES, {reports}, BUILD, BATCHING"
    if facts["weighting"] != "fixed":
        setup += ["from ..reference.weighting import weigh_batches", "BATCHING['weigh'] = weigh_batches"]
    setup += building_lines(plan, facts["model"])
    return Check([plan], "own_model", "check_own_model", tested, arguments, data=data, setup=setup)


def read_watch(members: dict[str, Any]) -> Watch:
    watch = Watch(**members)
    watch.bounds = numbers(watch.bounds)
    watch.values = watch.values and numbers(watch.values)
    [watch.slope] = numbers([watch.slope])
    return watch


def building_lines(plan: Plan, model: str) -> list[str]:
    """They define BUILD, which is the function of `--model`."""
    if plan.architecture:
        return [
            "from ..hugging_face.config import Architecture",
            "from ..hugging_face.model import HuggingFaceModel",
            "BUILD = HuggingFaceModel(Architecture(**PLAN.architecture))",
        ]
    module, _, function = model.rpartition(":")
    return [
        "from .runtime.own_files import load_own_module",
        loading_source("MODEL_MODULE", module),
        f"BUILD = MODEL_MODULE.{function}",
    ]


CHECKS: dict[str, Callable[[Any, dict[str, Any]], Check]] = {
    "train": training_check,
    "embedding": embedding_check,
    "program": program_check,
    "transformer": transformer_check,
    "collective": collectives_check,
    "function": function_check,
    "own model": own_model_check,
}

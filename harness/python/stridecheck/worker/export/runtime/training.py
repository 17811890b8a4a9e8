"""A script's check of a training case."""

from typing import Any

# Every optimizer imports this at its first use. Importing it before the ranks fork takes its seconds only once.
import torch._dynamo  # noqa: F401
import torch.distributed as dist

from ...model import make_model
from ...one_device import on_one_device
from ...plan import Plan, Script
from ...snapshots import with_common_keys_read
from ...training import on_ranks
from .compare import agrees
from .single_loss import nearest_right_loss


def comparable(report: dict[str, Any]) -> dict[str, Any]:
    """A gradient that is absent counts as zero. Anything else that is absent is not compared."""
    if "gradients" in report:
        pairs = zip(report["gradients"], report["weights"], strict=True)
        report["gradients"] = [weight * 0 if gradient is None else gradient.to_dense() for gradient, weight in pairs]
    return {key: value for key, value in report.items() if value is not None}


def check_training(plan: Plan, script: Script, engine_class: Any, folder: str, read: Any = None) -> bool:
    references = list(on_one_device(plan, make_model))
    results = []
    for step, report in enumerate(on_ranks(plan, make_model, engine_class, folder)):
        got = comparable(read(plan, report, references[step]) if read else report)
        if step > script.last_step or "weights" not in got:
            continue
        expected = comparable(references[step])
        if "losses" in got:
            expected["losses"] = expected["losses"][plan.data_indices[dist.get_rank()]]
        if plan.has_buffers:
            expected["buffers"] = list(make_model(plan, 0).buffers())
        for key in sorted(got.keys() & expected.keys()):
            pairs = zip(got[key], expected[key], strict=True) if type(got[key]) is list else [(got[key], expected[key])]
            results += [agrees(script, f"step {step} {key}[{index}]", *pair) for index, pair in enumerate(pairs)]
    return all(results)


def read_own_keys(plan: Plan, report: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    """If the report has a single loss, `expected` gets the right one that is nearest to it."""
    got = with_common_keys_read(report)
    if "loss" in got:
        share = plan.data_indices[dist.get_rank()]
        expected["loss"] = nearest_right_loss(float(got["loss"]), expected["losses"], share, plan.accumulation)
    return got


def check_own_training(plan: Plan, script: Script, engine_class: Any, folder: str) -> bool:
    """Only a user's engine may report under other keys, so a built-in one's script does without their reading."""
    return check_training(plan, script, engine_class, folder, read_own_keys)


def check_rejected_training(plan: Plan, script: Script, engine_class: Any, folder: str) -> bool:
    """One device rejects this input, so the engine is wrong if it gets to the end."""
    list(on_ranks(plan, make_model, engine_class, folder))
    return False

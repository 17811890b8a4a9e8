"""A script's check of a training case."""

from collections.abc import Iterable, Iterator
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


def reports_agree(plan: Plan, script: Script, reports: Iterable[dict[str, Any]], references: list[Any]) -> bool:
    results = []
    for step, got in enumerate(map(comparable, reports)):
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


def check_training(plan: Plan, script: Script, engine_class: Any, folder: str) -> bool:
    references = list(on_one_device(plan, make_model))
    return reports_agree(plan, script, on_ranks(plan, make_model, engine_class, folder), references)


def check_own_training(plan: Plan, script: Script, engine_class: Any, folder: str) -> bool:
    """Only a user's engine may report under other keys, so a built-in one's script does without their reading."""
    references = list(on_one_device(plan, make_model))

    def reports() -> Iterator[dict[str, Any]]:
        for step, report in enumerate(map(with_common_keys_read, on_ranks(plan, make_model, engine_class, folder))):
            if "loss" in report:
                share = plan.data_indices[dist.get_rank()]
                expected = references[step]
                expected["loss"] = nearest_right_loss(
                    float(report["loss"]), expected["losses"], share, plan.accumulation
                )
            yield report

    return reports_agree(plan, script, reports(), references)


def check_rejected_training(plan: Plan, script: Script, engine_class: Any, folder: str) -> bool:
    """One device rejects this input, so the engine is wrong if it gets to the end."""
    list(on_ranks(plan, make_model, engine_class, folder))
    return False

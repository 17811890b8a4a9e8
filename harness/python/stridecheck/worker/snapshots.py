"""Turns the reports of a training run into an observation. Snapshot 0 is the start, and snapshot N follows step N."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .model import MakeModel
from .near_misses import report_warnings
from .observation import Observation
from .one_device import on_one_device
from .plan import Plan

# A report's lists of tensors, and what one of their items is called in an observation.
TENSOR_LISTS = {"weights": "weight", "buffers": "buffer", "gradients": "gradient"}
NUMBERS = ("loss_scale", "optimizer_steps", "gradient_norm", "loss")


def observe(reports: Iterable[dict[str, Any]]) -> Observation:
    observation = Observation(notes={"steps": {}})
    for snapshot, report in enumerate(reports):
        for key, item in TENSOR_LISTS.items():
            for index, tensor in enumerate(report.get(key, [])):
                if tensor is not None:
                    observation.tensors[f"{snapshot}/{item}/{index}"] = tensor.detach().to_dense().clone()
        observation.notes["steps"][str(snapshot)] = notes_of(with_common_keys_read(report))
        if warnings := report_warnings(report):
            observation.notes["warnings"] = warnings
        if "placements" in report:
            observation.notes.setdefault("placements", {})[str(snapshot)] = report["placements"]
    return observation


def with_common_keys_read(report: dict[str, Any]) -> dict[str, Any]:
    """Most trainers say `loss` and `grad_norm`, so wrong values under those keys must not pass.

    An engine that does not mention `skipped` has not skipped the step. It gives None if it cannot tell.
    """
    read = {"gradient_norm": report.get("grad_norm"), "skipped": False, **report}
    loss = read.pop("loss", None)
    if loss is None or "losses" in report:
        return read
    is_list = isinstance(loss, list | tuple) or (isinstance(loss, torch.Tensor) and loss.numel() > 1)
    return {**read, "losses" if is_list else "loss": loss}


def notes_of(report: dict[str, Any]) -> dict[str, Any]:
    numbers = {key: float(report[key]) for key in NUMBERS if report.get(key) is not None}
    return {
        "losses": [float(loss) for loss in report.get("losses", [])],
        **({} if report["skipped"] is None else {"skipped": bool(report["skipped"])}),
        "has_gradients": "gradients" in report,
        **numbers,
        **({"digests": report["digests"], "has_buffers": "buffers" in report} if "digests" in report else {}),
    }


def one_device_as_rank(plan: Plan, make_model: MakeModel, rank: int) -> Iterator[dict[str, Any]]:
    """The reports of one device, in the form in which a right engine would give them on this rank."""
    buffers = list(make_model(plan, 0).buffers()) if plan.has_buffers else []
    for snapshot, report in enumerate(on_one_device(plan, make_model)):
        took_part = snapshot > 0 and rank < plan.worlds[snapshot - 1]
        losses = report["losses"][plan.data_indices[rank]] if took_part else []
        # This loop sums in the masters' dtype, so only its weights need be within an engine's bounds.
        report.pop("gradients", None)
        yield {**report, "losses": losses, "buffers": buffers, "gradient_norm": None}

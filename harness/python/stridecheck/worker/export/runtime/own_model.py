"""A script's check of a case that trains a user's own model."""

import copy
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

# Every optimizer imports this at its first use. Importing it before the ranks fork takes its seconds only once.
import torch._dynamo
import torch.distributed as dist

from ...model import Model
from ...one_device import on_one_device
from ...own_model import Build
from ...plan import Plan, Watch
from ...reference.buffers import copy_of, give_to, held_by
from ...reference.own_reference import OwnReference
from ...snapshots import with_common_keys_read
from .single_loss import nearest_right_loss
from .slope import judge_slope


def give_each_share_its_buffers(model: Model, plan: Plan) -> None:
    """A model may compute with a buffer that its data moves, and a rank sees only its own share of the data."""
    shares = (share for step in plan.steps for share, batches in enumerate(step) for _ in batches)
    at_start = held_by(model)
    held: dict[int, Any] = {}
    latest = None

    def switch(module: Any, inputs: Any) -> None:
        nonlocal latest
        if latest is not None:
            held[latest] = held_by(model)
        latest = next(shares)
        give_to(model, held[latest] if latest in held else copy_of(at_start))

    model.register_forward_pre_hook(switch)


def following_engine(plan: Plan, build: Build, got: list[dict[str, Any]], batching: dict[str, Any]) -> Iterator[Any]:
    """One device takes each step's gradient at the engine's weights, so one step's rounding does not blur the next."""
    models: list[Model] = []
    of_one_device = copy.copy(plan)
    if batching["is_joined"]:
        of_one_device.steps = [[list(zip(*by_share, strict=True))] for by_share in plan.steps]

    def make_reference(_: Plan, start: int) -> Model:
        model = OwnReference(plan, build, start)
        if weigh := batching.get("weigh"):
            weigh(model, batching["weighting"])
        give_each_share_its_buffers(model, of_one_device)
        models.append(model)
        return model

    for expected, report in zip(on_one_device(of_one_device, make_reference), got, strict=True):
        yield expected
        for parameter, weight in zip(models[0].places(), report.get("weights", []), strict=False):
            parameter.data.copy_(weight)


def say(is_right: bool, rank: int, watch: Watch, text: str) -> bool:
    # One write keeps the ranks' lines from mixing.
    os.write(1, f"{'ok' if is_right else 'WRONG'}: rank {rank}, step {watch.step}, {watch.name}: {text}\n".encode())
    return is_right


def watched_tensor(report: dict[str, Any], watch: Watch) -> torch.Tensor:
    """A gradient that is absent counts as zero."""
    tensor = report[watch.key][watch.index]
    tensor = (report["weights"][watch.index] * 0 if tensor is None else tensor).detach().to_dense().cpu()
    numbers: torch.Tensor = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten().double()
    return numbers


def tensor_is_right(rank: int, watch: Watch, got: list[dict[str, Any]], expected: list[dict[str, Any]]) -> bool:
    own = watched_tensor(got[watch.step], watch)
    right = watched_tensor(expected[watch.step], watch) if watch.values is None else None
    values = own.new_tensor(watch.values) if right is None else right[watch.elements]
    is_near = bool(((own[watch.elements] - values).abs() <= own.new_tensor(watch.bounds)).all())
    say(
        is_near,
        rank,
        watch,
        f"elements {watch.elements} got {own[watch.elements].tolist()}, expected {values.tolist()}",
    )
    if watch.slope is None or right is None:
        return is_near
    origin = watched_tensor(expected[0], watch) if watch.key == "weights" else 0
    has_right_slope, text = judge_slope(own, right, origin, watch.slope)
    return say(has_right_slope, rank, watch, text) and is_near


def number_is_right(plan: Plan, rank: int, watch: Watch, got: Any, expected: dict[str, Any], share: int) -> bool:
    if watch.key == "loss":
        right = got.new_tensor(nearest_right_loss(float(got), expected["losses"], share, plan.accumulation))
    else:
        right = got.new_tensor(expected["losses"][share] if watch.key == "losses" else expected[watch.key])
    is_right = bool(((right - got).abs() <= watch.bounds[0]).all())
    return say(is_right, rank, watch, f"got {got.tolist()}, expected {right.tolist()}")


def watched_numbers(report: dict[str, Any], watch: Watch) -> torch.Tensor | None:
    if watch.key in ("weights", "gradients", "buffers") or report.get(watch.key) is None:
        return None
    value = report[watch.key]
    return torch.tensor([float(each) for each in value] if watch.key == "losses" else float(value), dtype=torch.float64)


def of_each_rank(value: Any) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def copies_agree(rank: int, watch: Watch, report: dict[str, Any]) -> bool:
    copies = of_each_rank(watched_tensor(report, watch))
    return copies[rank].allclose(copies[0], 0, 0, equal_nan=True) or say(False, rank, watch, "it differs from rank 0's")


def with_gradients_copied(report: dict[str, Any]) -> dict[str, Any]:
    """An engine may report its live gradients, and overwrite them in the next step."""
    if "gradients" not in report:
        return report
    return {**report, "gradients": [None if each is None else each.detach().clone() for each in report["gradients"]]}


def become_one_device() -> None:
    """The model may call collectives or ask for its rank, and one device has no peers."""
    backend = dist.get_backend()
    dist.destroy_process_group()
    os.environ.update(RANK="0", WORLD_SIZE="1")
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def check_own_model(
    plan: Plan, watches: list[Watch], reports: Iterable[dict[str, Any]], build: Build, batching: dict[str, Any]
) -> bool:
    """With no watches, the engine only has to get to the end."""
    rank = dist.get_rank()
    got = [with_common_keys_read(with_gradients_copied(report)) for report in reports]
    results = [copies_agree(rank, watch, got[watch.step]) for watch in watches if watch.key == "weights"]
    numbers = [of_each_rank(watched_numbers(got[watch.step], watch)) for watch in watches]
    if not watches:
        return True
    become_one_device()
    expected = list(following_engine(plan, build, got, batching))
    for watch, by_rank in zip(watches, numbers, strict=True):
        if got[watch.step].get(watch.key) is None or watch.rank not in (None, rank):
            continue
        if by_rank[rank] is None:
            results.append(tensor_is_right(rank, watch, got, expected))
        elif batching["is_joined"]:
            results.append(number_is_right(plan, rank, watch, torch.stack(by_rank).mean(0), expected[watch.step], 0))
        else:
            results.append(
                number_is_right(plan, rank, watch, by_rank[rank], expected[watch.step], plan.data_indices[rank])
            )
    return all(results)

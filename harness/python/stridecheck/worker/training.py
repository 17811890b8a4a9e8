"""Runs an engine through a training case, on one rank."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.nn.attention import SDPBackend, sdpa_kernel

from .model import MakeModel, Model
from .plan import Plan


def on_ranks(plan: Plan, make_model: MakeModel, engine_class: Any, folder: str) -> Iterator[dict[str, Any]]:
    """Yields this rank's report at the start and after each step."""
    with attention_kernels(plan):
        if plan.resumes:
            yield from through_checkpoint(plan, make_model, engine_class, folder)
        else:
            run = EngineRun(make_model(plan, dist.get_rank()), engine_class, dist.group.WORLD)
            yield run.state()
            yield from map(run.step, plan.steps)
            run.close()


def attention_kernels(plan: Plan) -> contextlib.AbstractContextManager[Any]:
    """The memory-efficient kernel makes float32 products from TF32 ones, and rounds more than the bounds allow."""
    if plan.device == "cuda" and plan.layers:
        return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
    return contextlib.nullcontext()


class EngineRun:
    def __init__(self, model: Model, engine_class: Any, group: Any) -> None:
        self.model = model
        self.engine = engine_class(model, model.plan, group)

    def state(self) -> dict[str, Any]:
        state = {"weights": [weight.detach().clone() for weight in self.engine.weights()]}
        if self.model.plan.has_buffers:
            state["buffers"] = [buffer.clone() for buffer in self.model.buffers()]
        if hasattr(self.engine, "placements"):
            state["placements"] = self.engine.placements()
        return state

    def step(self, data: list[list[Any]]) -> dict[str, Any]:
        report = self.engine.step(data[self.model.plan.data_indices[dist.get_rank()]]) or {}
        return {**report, **self.state()}

    def close(self) -> None:
        if hasattr(self.engine, "close"):
            self.engine.close()


def through_checkpoint(plan: Plan, make_model: MakeModel, engine_class: Any, folder: str) -> Iterator[dict[str, Any]]:
    """One engine trains and saves, and a new one loads and goes on. A rank outside their world reports nothing."""
    rank = dist.get_rank()
    before, after = plan.steps[: plan.resume_after], plan.steps[plan.resume_after :]
    group = first_ranks(plan.worlds[0])
    if rank < plan.worlds[0]:
        run = EngineRun(make_model(plan, rank), engine_class, group)
        yield run.state()
        yield from map(run.step, before)
        run.engine.save(folder)
        run.close()
        del run
    else:
        yield from ({} for _ in range(1 + len(before)))
    dist.barrier()
    group = first_ranks(plan.worlds[-1])
    if rank < plan.worlds[-1]:
        run = EngineRun(make_model(plan, -1), engine_class, group)
        run.engine.load(folder)
        yield from map(run.step, after)
        run.close()
    else:
        yield from ({} for _ in after)


@functools.cache
def first_ranks(world: int) -> Any:
    return dist.new_group(list(range(world))) if world < dist.get_world_size() else dist.group.WORLD

"""Runs an engine through a training case."""

import functools
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from .model import Model
from .one_device import MakeModel
from .plan import Plan


@functools.cache
def first_ranks(world: int) -> Any:
    return dist.new_group(list(range(world))) if world < dist.get_world_size() else dist.group.WORLD


def state_of(plan: Plan, engine: Any, model: Model) -> dict[str, Any]:
    state = {"weights": [weight.detach().clone() for weight in engine.weights()]}
    if plan.has_buffers:
        state["buffers"] = [buffer.clone() for buffer in model.buffers()]
    return state


def on_ranks(plan: Plan, make_model: MakeModel, engine_class: Any, folder: str) -> Iterator[dict[str, Any]]:
    """Yields this rank's state after initialisation, and after each step. It is empty while the rank has no part."""
    rank = dist.get_rank()
    group = first_ranks(len(plan.steps[0])) if plan.changes_world else dist.group.WORLD
    if plan.changes_world and rank >= len(plan.steps[0]):
        engine = None
        yield {}
    else:
        model = make_model(plan, rank)
        engine = engine_class(model, plan, group)
        yield state_of(plan, engine, model)
    for step, ranks in enumerate(plan.steps):
        if plan.resume_after is not None and step == plan.resume_after:
            if engine is not None:
                engine.save(folder)
                close(engine)
            dist.barrier()
            if plan.changes_world:
                group, engine = first_ranks(len(ranks)), None
            if rank < len(ranks):
                model = make_model(plan, -1)
                engine = engine_class(model, plan, group)
                engine.load(folder)
        if plan.changes_world and engine is None:
            yield {}
            continue
        assert engine is not None
        yield {**(engine.step(ranks[rank]) or {}), **state_of(plan, engine, model)}
    close(engine)


def close(engine: Any) -> None:
    if hasattr(engine, "close"):
        engine.close()

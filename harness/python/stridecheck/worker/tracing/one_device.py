"""Traces a case on one device."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..observation import Observation
from ..parallel.model import make_transformer
from ..parallel.one_device import train_on_one_device
from ..plan import TransformerPlan
from .labels import label_training_model, label_transformer
from .tracer import Tracer


def traced_training(run: Any, settings: dict[str, Any]) -> Observation:
    """`run` is a plain run of the reference that has not begun."""
    tracer = Tracer(settings)

    @contextlib.contextmanager
    def around_batch(step: int, share: int, micro_batch: int) -> Iterator[None]:
        tracer.begin(step + 1, share, micro_batch)
        with tracer.watching():
            yield

    label_training_model(run.model)
    run.around_batch = around_batch
    return tracer.add_to(run.train(), {})


def traced_transformer(plan: TransformerPlan, settings: dict[str, Any]) -> Observation:
    """The reference's own formulas have no modules, so this traces the loop of the exported scripts."""
    tracer = Tracer(settings, noise_dtype=plan.dtype)
    steps = [step for phase in plan.phases for step in phase["steps"]]
    passes = (
        (number, share, micro_batch)
        for number, step in enumerate(steps, 1)
        for share, batches in enumerate(step["shares"])
        for micro_batch in range(len(batches))
    )
    model = make_transformer(plan)
    label_transformer(model)
    model.register_forward_pre_hook(lambda module, inputs: tracer.begin(*next(passes)))
    with tracer.watching():
        train_on_one_device(plan, model)
    return tracer.add_to(Observation(), {})

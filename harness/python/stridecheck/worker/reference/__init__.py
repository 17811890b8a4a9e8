"""What one device computes, for the driver to compare a subject with.

A reference supplies values only. It never judges and derives no bound.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..observation import Observation
from ..plan import EmbeddingPlan
from .embedding import embed_on_one_device
from .perturbed_run import PerturbedRun
from .plain_run import PlainRun
from .reduction import reduce_on_one_device


def answer(request: dict[str, Any], attached: memoryview, build_own_model: Callable[[], Any] | None) -> Observation:
    """`attached` holds the terms of a reduction, and `build_own_model` is the function that `--model` names."""
    kind = request["kind"]
    if kind == "reduce":
        return reduce_on_one_device(request, attached)
    with torch.enable_grad():
        if kind == "embedding":
            return embed_on_one_device(EmbeddingPlan(**request["plan"]))
        if kind == "train":
            run_class = PlainRun if request["perturbation"] is None else PerturbedRun
            return run_class(request, build_own_model).train()
    raise ValueError(f"there is no reference for a request of kind {kind!r}; the kinds are reduce, embedding and train")

"""Which features of generated models a user's model has. With these a catalogued fault can explain its findings."""

import sys
from typing import Any

import torch
from torch import nn

from ..own_model import OwnModel
from .weighting import facts_of_count

# For each place, whether one batch gave it a gradient.
Use = tuple[bool, ...]


def facts_of(model: OwnModel, uses: list[Use], weighting: str) -> list[str]:
    facts = facts_of_parameters(model.layers[0]) + facts_of_use(model.places(), uses)
    facts += ["renames_weights"] if is_saved_under_other_names(model.layers[0]) else []
    return facts + (facts_of_count(model) if weighting == "promised" else [])


def is_saved_under_other_names(module: nn.Module) -> bool:
    """From release 5 on, Transformers saves some types under the names that their first checkpoints had."""
    conversions = sys.modules.get("transformers.conversion_mapping")
    if conversions is None or not isinstance(module, sys.modules["transformers"].PreTrainedModel):
        return False
    return bool(conversions.get_model_conversion_mapping(module, add_legacy=False))


def facts_of_forward_passes(model: OwnModel) -> list[str]:
    """A checkpoint may hide its parameters from the graph, so only a difference between batches counts."""
    batches = [0, *(batch for step in model.plan.steps for of_share in step for batch in of_share)]
    return ["unused"] if len({parameters_in_graph(model(batch)) for batch in batches}) > 1 else []


def parameters_in_graph(loss: torch.Tensor) -> frozenset[int]:
    seen: set[Any] = set()
    waiting: list[Any] = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    leaves = [node.variable for node in seen if hasattr(node, "variable")]
    return frozenset(id(leaf) for leaf in leaves if isinstance(leaf, nn.Parameter))


def facts_of_parameters(module: nn.Module) -> list[str]:
    parameters = list(module.parameters())
    is_there = {
        "scalar": any(parameter.dim() == 0 for parameter in parameters),
        "empty": any(parameter.numel() == 0 for parameter in parameters),
        "frozen": not all(parameter.requires_grad for parameter in parameters),
        "tied": len(list(module.named_parameters(remove_duplicate=False))) > len(parameters),
        "indivisible": any(parameter.numel() % 2 for parameter in parameters),
        "permuted": not all(parameter.is_contiguous() for parameter in parameters),
        "attention": any(isinstance(part, nn.MultiheadAttention) for part in module.modules()),
    }
    return [name for name, holds in is_there.items() if holds]


def facts_of_use(places: list[nn.Parameter], uses: list[Use]) -> list[str]:
    if len(set(uses)) > 1:
        return ["unused", "unused_by_micro_batch", "unused_by_rank", "routed"]
    is_unused = [parameter.requires_grad and not is_used for parameter, is_used in zip(places, uses[0], strict=True)]
    return ["unused"] if any(is_unused) else []

"""The user's model as one device trains it."""

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..errors import Unusable
from ..own_model import OwnModel, Parts, comparable_buffers, notes_of_parameters

JOINING_REMEDY = "or pass --reference per-rank if a rank's loss does not depend on the other ranks' data"


class OwnReference(OwnModel):
    """A batch may also be a tuple of seeds, whose data is joined into one batch."""

    def module_of(self, parts: Parts) -> nn.Module:
        self.place_names = [name for name, _ in parts.module.named_parameters()]
        self.parameter_notes = notes_of_parameters(parts.module)
        self.is_the_engines_module = parts.reference is None
        self.has_the_engines_buffers = True
        if parts.reference is None:
            return parts.module
        self.has_the_engines_buffers = list(comparable_buffers(parts.module)) == list(
            comparable_buffers(parts.reference)
        )
        parts.reference.load_state_dict(parts.module.state_dict(), strict=False)
        for name, parameter in parts.module.named_parameters():
            parts.reference.get_parameter(name).requires_grad_(parameter.requires_grad)
        return parts.reference

    def places(self) -> list[nn.Parameter]:
        return [self.layers[0].get_parameter(name) for name in self.place_names]

    def forward(self, batch: Any) -> torch.Tensor:
        if not isinstance(batch, tuple):
            return super().forward(batch)
        return self.loss_on(joined([self.data(seed) for seed in batch])) * self.loss_factors.get(batch[0], 1)


def joined(batches: list[Any]) -> Any:
    """Tensors are joined along their first dimension. Anything else must be the same in every batch."""
    leaves, structures = zip(*map(tree_flatten, batches), strict=True)
    if any(structure != structures[0] for structure in structures):
        raise Unusable(f"batches with other keys or lengths cannot be joined; give them one form, {JOINING_REMEDY}")
    return tree_unflatten([joined_leaf(list(parts)) for parts in zip(*leaves, strict=True)], structures[0])


def joined_leaf(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, torch.Tensor) and first.dim() > 0:
        if all(part.shape[1:] == first.shape[1:] for part in parts):
            return torch.cat(parts)
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        raise Unusable(f"tensors of shapes {shapes} cannot be joined; pad every batch to one length, {JOINING_REMEDY}")
    if all(bool(torch.as_tensor(part == first).all()) for part in parts):
        return first
    raise Unusable(
        f"a {type(first).__name__} that differs between batches cannot be joined; "
        f"make it a tensor with a row for each sample, {JOINING_REMEDY}"
    )

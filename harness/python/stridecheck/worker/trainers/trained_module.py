"""The module that a trainer is given. It is called with a batch's keys, and returns a mapping with the key "loss"."""

from typing import Any

import torch
from torch import nn

from ..own_model import OwnModel

SEED_KEY = "stridecheck_seed"


class WithLoss(nn.Module):
    """It holds a model whose loss is a function of the user's."""

    def __init__(self, model: OwnModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, stridecheck_seed: int) -> dict[str, torch.Tensor]:
        return {"loss": self.model(stridecheck_seed)}


class SeedHooks:
    """Does for a Hugging Face model what `OwnModel.forward` does.

    It uses hooks, because a trainer looks at the model's class and at the signature of its forward pass.
    """

    def __init__(self, model: OwnModel) -> None:
        self.model = model
        model.layers[0].register_forward_pre_hook(self.before, with_kwargs=True)
        model.layers[0].register_forward_hook(self.after, always_call=True)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def before(self, module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> Any:
        self.seed = keywords[SEED_KEY]
        # A loader reads ahead. Making the data again leaves the generators as the reference has them here.
        self.model.data(self.seed)
        self.recording = nn.modules.module.register_module_forward_hook(self.model.passes.note_output)
        return arguments, {key: value for key, value in keywords.items() if key != SEED_KEY}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def after(self, module: nn.Module, arguments: Any, output: Any) -> None:
        self.recording.remove()
        if output is not None:
            output["loss"] = output["loss"].float() * self.model.loss_factors.get(self.seed, 1)

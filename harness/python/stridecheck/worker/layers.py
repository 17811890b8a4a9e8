"""The layer kinds of generated models. Each computes what the kind of the same name does in the C++ reference.

To add a kind, write its builder and add a row to `LAYER_KINDS`. A builder takes the layer's plan and then its tensors,
in the order of the module's state dict. An exported script gets only the rows that its case uses.
"""

# mypy: disable-error-code="override"

from collections.abc import Callable

import torch
from torch import nn

from .plan import LayerPlan

# It is large, because a row of equal values would otherwise magnify rounding errors three hundredfold.
NORM_EPSILON = 0.25


def holding(module: nn.Module, *tensors: torch.Tensor) -> nn.Module:
    """Gives the module these parameters in place of its own."""
    for key, tensor in zip(module.state_dict(), tensors, strict=True):
        path, _, name = key.rpartition(".")
        setattr(module.get_submodule(path), name, tensor)
    return module


class Probe(nn.Module):
    """Its output is its weight, so that its gradient is exact."""

    def __init__(self, layer: LayerPlan, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: None) -> torch.Tensor:
        return self.weight.clone()


class BufferedProbe(Probe):
    def __init__(self, layer: LayerPlan, weight: torch.Tensor, factor: torch.Tensor) -> None:
        super().__init__(layer, weight)
        self.factor = nn.Buffer(factor)

    def forward(self, x: None) -> torch.Tensor:
        return self.weight * self.factor


class ComplexView(Probe):
    def forward(self, x: None) -> torch.Tensor:
        return torch.view_as_real(torch.view_as_complex(self.weight).conj().resolve_conj()).clone()


def make_linear(layer: LayerPlan, weight: torch.Tensor, *bias: torch.Tensor) -> nn.Module:
    rows, width = weight.shape
    return holding(nn.Linear(width, rows, bias=bool(bias)), weight, *bias)


class Convolution(nn.Conv2d):
    """It convolves along the tokens, with the features as channels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        image = x.t()[None, :, :, None]
        return super().forward(image)[0, :, :, 0].t().clone()


def make_convolution(layer: LayerPlan, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
    width = weight.shape[1]
    return holding(Convolution(width, width, kernel_size=(3, 1), padding=(1, 0)), weight, bias)


def make_token_embedding(layer: LayerPlan, table: torch.Tensor) -> nn.Module:
    rows, width = table.shape
    return holding(nn.Embedding(rows, width, layer.padding_idx, sparse=layer.sparse), table)


class Positions(nn.Embedding):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(torch.arange(len(x), device=x.device))


def make_position_embedding(layer: LayerPlan, table: torch.Tensor) -> nn.Module:
    rows, width = table.shape
    return holding(Positions(rows, width), table)


def make_norm(layer: LayerPlan, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
    return holding(nn.LayerNorm(len(weight), eps=NORM_EPSILON), weight, bias)


class Attention(nn.MultiheadAttention):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x / 2
        return super().forward(x, x, x)[0].clone()


def make_attention(layer: LayerPlan, *tensors: torch.Tensor) -> nn.Module:
    width = tensors[0].shape[1]
    return holding(Attention(width, num_heads=1), *tensors)


class Encoder(nn.TransformerEncoderLayer):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x / 2).clone()


def make_encoder(layer: LayerPlan, *tensors: torch.Tensor) -> nn.Module:
    width = tensors[0].shape[1]
    encoder = Encoder(width, 1, dim_feedforward=2 * width, dropout=0.0, activation="gelu", layer_norm_eps=NORM_EPSILON)
    return holding(encoder, *tensors)


class GatedMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 2 * width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.down(nn.functional.silu(self.gate(x)) * self.up(x))
        return output


def make_gated_mlp(layer: LayerPlan, *tensors: torch.Tensor) -> nn.Module:
    width = tensors[0].shape[1]
    return holding(GatedMlp(width), *tensors)


LAYER_KINDS: dict[str, Callable[..., nn.Module]] = {
    "probe": Probe,
    "buffered_probe": BufferedProbe,
    "complex_view": ComplexView,
    "linear": make_linear,
    "head": make_linear,
    "convolution": make_convolution,
    "token_embedding": make_token_embedding,
    "position_embedding": make_position_embedding,
    "norm": make_norm,
    "attention": make_attention,
    "encoder": make_encoder,
    "gated_mlp": make_gated_mlp,
}

"""The layers that torch.nn lacks. They compute what include/stridecheck/training/forward.hpp does."""

# mypy: disable-error-code="override"

import torch
from torch import nn


class Probe(nn.Module):
    """Its output is its weight, so that its gradient is exact."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: None) -> torch.Tensor:
        return self.weight.clone()


class BufferedProbe(Probe):
    def __init__(self, weight: torch.Tensor, factor: torch.Tensor) -> None:
        super().__init__(weight)
        self.factor = nn.Buffer(factor)

    def forward(self, x: None) -> torch.Tensor:
        return self.weight * self.factor


class ComplexView(Probe):
    def forward(self, x: None) -> torch.Tensor:
        return torch.view_as_real(torch.view_as_complex(self.weight).conj().resolve_conj()).clone()


class Convolution(nn.Conv2d):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.t()[None, :, :, None])[0, :, :, 0].t().clone()


class Positions(nn.Embedding):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(torch.arange(len(x), device=x.device))


class Attention(nn.MultiheadAttention):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x / 2
        return super().forward(x, x, x)[0].clone()


class Encoder(nn.TransformerEncoderLayer):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x / 2).clone()

"""The models of the cases in this folder. Each function has the name of its case file, with underscores."""

import torch
import transformers
from torch import nn


class ComplexConvolution(nn.Module):
    """It keeps its complex weights as pairs of real numbers, as the discriminator of the report's audio codec does."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3, 2) / 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.conv2d(x, torch.view_as_complex(self.weight), padding=1)


class Discriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Its one element puts all later parameters on odd offsets, once they are packed.
        self.threshold = nn.Parameter(torch.tensor([0.1]))
        self.first = ComplexConvolution(1, 2)
        self.last = ComplexConvolution(2, 1)

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(wave, 8, window=torch.ones(8, device=wave.device), return_complex=True)
        x = self.first(spectrum[:, None])
        scores: torch.Tensor = self.last(x * torch.relu(x.abs() + self.threshold) / (x.abs() + 1))
        return scores.abs()


def accelerate_2106() -> tuple[nn.Module, object, object]:
    return Discriminator(), lambda: torch.randn(2, 16), lambda module, wave: module(wave).mean()


def deepspeed_2736() -> tuple[nn.Module, object, object]:
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_heads": 2, "max_position_embeddings": 8}
    config = transformers.GPTNeoConfig(num_layers=1, attention_types=[[["global"], 1]], use_cache=False, **sizes)
    model = transformers.GPTNeoForCausalLM(config)
    for block in model.transformer.h:
        block.mlp.c_fc.weight.data = block.mlp.c_fc.weight.data.t().contiguous().t()

    def batch() -> dict[str, torch.Tensor]:
        ids = torch.randint(32, (2, 6))
        return {"input_ids": ids, "labels": ids}

    return model, batch, lambda module, inputs: module(**inputs).loss

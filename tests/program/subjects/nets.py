"""Models for `--model`."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint


def squares(module, x):
    return module(x).float().square().mean()


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8)), lambda: torch.randn(6, 8), squares


def recomputed():
    module, batch, _ = mlp()
    return module, batch, lambda module, x: checkpoint(module, x, use_reentrant=False).square().mean()


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies = nn.Buffer(1 / 3 ** torch.arange(8.0), persistent=False)

    def forward(self, x):
        return x * self.frequencies.cos().to(x.dtype)


def with_buffers():
    module = nn.Sequential(nn.Linear(8, 8), Rotary(), nn.BatchNorm1d(8), nn.Linear(8, 2))
    return module, lambda: torch.randn(6, 8), squares


class Neighbours(nn.Module):
    def __init__(self):
        super().__init__()
        self.adjacency = nn.Buffer(torch.ones(6, 6).triu().to_sparse())

    def forward(self, x):
        return self.adjacency.to_dense().to(x.dtype) @ x


def with_a_sparse_buffer():
    return nn.Sequential(nn.Linear(8, 2), Neighbours()), lambda: torch.randn(6, 8), squares


def slow_to_build():
    time.sleep(0.2)
    return mlp()


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(8))

    def forward(self, x):
        self.mean = (self.mean + x.detach().mean(0)) / 2
        return x - self.mean


def with_moving_buffer():
    return nn.Sequential(nn.Linear(8, 8), Centred()), lambda: torch.randn(6, 8), squares


def classifier(counts_all_ranks):
    def batch():
        labels = torch.randint(5, (9,))
        labels[: int(torch.randint(8, ()))] = -100
        return torch.randn(9, 4), labels

    def loss(module, data):
        total = nn.functional.cross_entropy(module(data[0]).float(), data[1], reduction="sum")
        count = (data[1] >= 0).sum()
        if counts_all_ranks and dist.get_world_size() > 1:
            dist.all_reduce(count)
            total = total * dist.get_world_size()
        return total / count

    return nn.Linear(4, 5), batch, loss


def mean_of_means():
    return classifier(counts_all_ranks=False)


def token_weighted():
    return classifier(counts_all_ranks=True)


class WrongBackward(nn.Linear):
    def forward(self, x):
        output = super().forward(x)
        return output.detach() + (output - output.detach()) * 1.5


def with_a_reference():
    return WrongBackward(8, 8), lambda: torch.randn(6, 8), squares, nn.Linear(8, 8)


def llama():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=40, use_cache=False, **sizes))
    return module, lambda: torch.randint(40, (2, 10)), lambda module, ids: module(input_ids=ids, labels=ids).loss

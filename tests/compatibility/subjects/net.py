"""A small model for the `model` suite."""

import torch


def build():
    net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
    return net, lambda: torch.randn(5, 3), lambda module, batch: module(batch).square().mean()

"""A model and an engine with habits that are right, and that could mislead a trace. Each case has one `habit`."""

import collections
import dataclasses

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

Pair = collections.namedtuple("Pair", "hidden squares")


@dataclasses.dataclass(frozen=True)
class Scores:
    values: torch.Tensor


class Encoder(nn.Linear):
    factor = 1

    def forward(self, x):
        hidden = super().forward(x) * self.factor
        return Pair(hidden, hidden.square())


class Head(nn.Linear):
    factor = 1

    def forward(self, x):
        return Scores(super().forward(x) * self.factor)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder(4, 6)
        self.head = Head(6, 3)

    def forward(self, x):
        pair = self.encoder(x)
        return self.head(pair.hidden + pair.squares).values


def build():
    return Net(), lambda: torch.randn(5, 4), lambda module, x: module(x).square().mean()


class Engine:
    """From the second step on, the module that the option `faulty` names gives too much on the last rank."""

    @staticmethod
    def spec():
        habits = {"name": "habit", "values": ["sums", "recomputes"], "is_size": False}
        return {"options": [habits, {"name": "faulty", "values": ["encoder", "head"], "is_size": False}]}

    def __init__(self, model, plan, group):
        self.model = model
        self.plan = plan
        self.habit = plan.options.get("habit")
        self.optimizer = model.optimizer()
        if self.habit == "sums":
            self.optimizer.param_groups[0]["lr"] /= plan.world

    def loss_of(self, batch):
        if self.habit != "recomputes":
            return self.model(batch)
        needs_gradient = torch.zeros((), requires_grad=True)
        return checkpoint(lambda _: self.model(batch), needs_gradient, use_reentrant=True)

    def step(self, batches):
        self.model.zero_grad()
        for batch in batches:
            (self.loss_of(batch) / self.plan.accumulation).backward()
        for parameter in self.model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= 1 if self.habit == "sums" else self.plan.world
        self.optimizer.step()
        if "faulty" in self.plan.options and dist.get_rank() == self.plan.world - 1:
            self.model.layers[0].get_submodule(self.plan.options["faulty"]).factor = 1.5

    def weights(self):
        return self.model.places()

"""A model that is just large, and an engine whose option `fault` spoils a single element of it."""

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 1500
ELEMENT = (1234, 567)


def build():
    module = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, WIDTH))
    return module, lambda: torch.randn(4, WIDTH), lambda module, x: module(x).float().square().mean()


def embedding():
    """No batch reaches the row of the spoilt element, and each reaches the rows around it."""
    ids = torch.tensor([row for row in range(ELEMENT[0] - 12, ELEMENT[0] + 12) if row != ELEMENT[0]])
    module = nn.Sequential(nn.LayerNorm(WIDTH), nn.Embedding(WIDTH, WIDTH))
    nn.init.normal_(module[1].weight, std=2.0**-10)

    def loss(module, targets):
        return (module[0](module[1](ids)).float() - targets).square().mean()

    return module, lambda: torch.randn(len(ids), WIDTH), loss


class Engine:
    @staticmethod
    def spec():
        faults = ["not_reduced", "not_updated", "drifts", "ranks_differ", "other_rounding"]
        options = [{"name": "fault", "values": faults, "is_size": False}]
        return {"compute_dtypes": ["bfloat16"], "optimizers": ["sgd", "adam"], "clips": True, "options": options}

    def __init__(self, model, plan, group):
        self.model = model
        self.plan = plan
        self.fault = plan.options.get("fault")
        self.masters = [each.detach().float().clone() for each in model.parameters()]
        self.optimizer = getattr(torch.optim, plan.optimizer_class)(
            self.masters, plan.learning_rates[0], **plan.optimizer_settings
        )
        if self.fault == "other_rounding":
            # This is no fault: the products are only summed in another order.
            linear = model.layers[0][1]
            linear.forward = lambda x: (
                x[:, :700] @ linear.weight[:, :700].T + x[:, 700:] @ linear.weight[:, 700:].T + linear.bias
            )

    def step(self, batches):
        self.model.zero_grad()
        for batch in batches:
            (self.model(batch) / self.plan.accumulation).backward()
        for parameter, master in zip(self.model.parameters(), self.masters, strict=True):
            master.grad = parameter.grad.float() / self.plan.world
            own = master.grad.clone()
            dist.all_reduce(master.grad)
            if self.fault == "not_reduced" and master.dim() == 2:
                master.grad[ELEMENT] = own[ELEMENT]
        if self.plan.clip:
            nn.utils.clip_grad_norm_(self.masters, self.plan.clip)
        matrix = self.masters[2]
        before = matrix[ELEMENT].item()
        self.optimizer.step()
        if self.fault == "not_updated":
            matrix[ELEMENT] = before
        if self.fault == "drifts":
            matrix[ELEMENT] += self.plan.learning_rates[0] / 64
        if self.fault == "ranks_differ" and dist.get_rank() == 1:
            matrix[ELEMENT] = matrix[ELEMENT].nextafter(matrix.new_tensor(torch.inf))
        for parameter, master in zip(self.model.parameters(), self.masters, strict=True):
            parameter.data.copy_(master)

    def weights(self):
        return self.model.places()

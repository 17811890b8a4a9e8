"""Data parallelism by hand, with a fault."""

from typing import Any

import torch.distributed as dist


class Engine:
    def __init__(self, model: Any, plan: Any, group: dist.ProcessGroup) -> None:
        self.model = model
        self.plan = plan
        self.optimizer = model.optimizer()

    def step(self, batches: list[Any]) -> None:
        for batch in batches:
            self.optimizer.zero_grad()  # This belongs before the loop.
            (self.model(batch) / self.plan.accumulation).backward()
        for parameter in self.model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= dist.get_world_size()
        self.optimizer.step()

    def weights(self) -> Any:
        return self.model.places()

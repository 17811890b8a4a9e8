"""Data parallelism by hand, as an engine adapter.

stridecheck run --subject python:examples/python/engine.py
"""

from typing import Any

import torch
import torch.distributed as dist


class Engine:
    @staticmethod
    def spec() -> dict[str, Any]:
        return {"optimizers": ["sgd", "adam"], "momentum_and_decay": True, "unused_gradient_is_zero": True}

    def __init__(self, model: Any, plan: Any, group: dist.ProcessGroup) -> None:
        self.model, self.plan, self.group = model, plan, group
        self.optimizer = model.optimizer()
        for tensor in model.state_dict().values():
            packed = tensor.clone(memory_format=torch.contiguous_format)
            dist.broadcast(packed, 0, group)
            tensor.copy_(packed)

    def step(self, batches: list[Any]) -> None:
        self.optimizer.zero_grad()
        for batch in batches:
            (self.model(batch) / self.plan.accumulation).backward()
        for parameter in filter(lambda p: p.requires_grad, self.model.parameters()):
            total = parameter.new_zeros(parameter.shape)
            total += 0 if parameter.grad is None else parameter.grad
            dist.all_reduce(total, group=self.group)
            parameter.grad = total / self.group.size()
        self.optimizer.step()

    def weights(self) -> Any:
        return self.model.places()

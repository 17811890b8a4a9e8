"""DDP that reports under a trainer's usual keys, in the way that the case's `report` option chooses."""

import torch
import torch.distributed as dist
from stridecheck.worker.subjects import ddp


class Engine(ddp.Engine):
    @staticmethod
    def spec():
        spec = ddp.spec()
        return {**spec, "options": [*spec["options"], {"name": "report"}]}

    def step(self, batches):
        report = super().step(batches)
        losses = torch.tensor([float(loss) for loss in report["losses"]])
        of_all_ranks = losses.mean() / dist.get_world_size()
        dist.all_reduce(of_all_ranks)
        return {
            "mean": {"loss": losses.mean()},
            "last": {"loss": losses[-1].item() / self.plan.accumulation},
            "mean_of_ranks": {"loss": of_all_ranks},
            "wrong_loss": {"loss": losses.mean() * 1.02},
            "wrong_norm": {"grad_norm": 123.0},
        }[self.plan.options["report"]]


def allreduce(tensor, op):
    raise AssertionError("this is never called")

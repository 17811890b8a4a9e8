"""DDP with one fault, which the case's `fault` option chooses. PLANTED pins it for drawn cases."""

import ctypes
import itertools
import os
import sys
import time

import torch.distributed as dist
from stridecheck.worker.model import Model
from stridecheck.worker.subjects import ddp

engines = itertools.count(1)


class Engine(ddp.Engine):
    @staticmethod
    def spec():
        spec = ddp.spec()
        # The option has no values, so that it is never drawn. DDP's own options are not drawn either.
        spec["absent_options"] = [option["name"] for option in spec["options"]]
        spec["options"] = [{"name": "fault"}]
        spec["lacks"] += [["size_one_stride"], ["sparse"], ["complex"]]
        return spec

    def __init__(self, model, plan, group):
        super().__init__(model, plan, group)
        self.fault = plan.options.get("fault", os.environ.get("PLANTED"))
        self.number = next(engines)

    def backward(self, batch):
        if self.fault == "chatter":
            print("noise from a library", file=sys.stderr)
        if self.fault == "illegal_access" and dist.get_rank() == 1:
            print("about to read address 0")
            ctypes.string_at(0)
        if self.fault == "hang" and dist.get_rank() == 1:
            time.sleep(600)
        factor = {"scaled_twice": 4, "one_percent": 1.01, "third_engine": 2 if self.number == 3 else 1}
        loss = self.wrapped(batch)
        scaled = self.scaler.scale(loss) if self.plan.scaling else loss
        (scaled * factor.get(self.fault, 1) / self.plan.accumulation).backward()
        return loss.item()


if os.environ.get("PLANTED") == "our_own":
    forward = Model.forward
    Model.forward = lambda self, batch: forward(self, batch) * 2

"""A right engine that shows only its weights. The variable FAULT plants a fault, as in `factor:1.02:head.weight`."""

import os

import torch
import torch.distributed as dist

FAULT, AMOUNT, PARAMETER = [*os.environ.get("FAULT", "").split(":"), "", ""][:3]
FAULTY_DTYPES = os.environ.get("FAULTY_DTYPES", "float32,float16,bfloat16").split(",")


class Engine:
    @staticmethod
    def spec():
        return {
            "compute_dtypes": ["float16", "bfloat16"],
            "optimizers": ["sgd", "adam", "adamw"],
            "momentum_and_decay": True,
            "spreads_buffers": False,
            "lacks": [["ranks_start_apart"]],
        }

    def __init__(self, model, plan, group):
        self.model = model
        self.plan = plan
        self.fault = FAULT if plan.dtype in FAULTY_DTYPES else ""
        self.masters = {each: each.detach().float().clone() for each in model.parameters()}
        groups = [{**each, "params": [self.masters[p] for p in each["params"]]} for each in model.parameter_groups()]
        self.optimizer = getattr(torch.optim, plan.optimizer_class)(groups, **plan.optimizer_settings)
        if self.fault == "casts_buffers":
            model.to(getattr(torch, plan.dtype))

    def step(self, batches):
        if self.fault != "keeps_gradients":
            self.optimizer.zero_grad()
        for index, batch in enumerate(batches):
            self.model.zero_grad()
            (self.model(batch) / self.plan.accumulation).backward()
            if not (self.fault == "loses_micro_batch" and index == 1):
                self.add_gradients()
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                self.average(self.masters[parameter], self.fault if PARAMETER in name else "")
        self.optimizer.step()
        for parameter, master in self.masters.items():
            parameter.data.copy_(master)
        if self.fault == "spoils_variance":
            next(buffer for name, buffer in self.model.named_buffers() if "running_var" in name).fill_(torch.nan)
        if self.fault == "doubles_buffers":
            for buffer in self.model.buffers():
                buffer.mul_(2)

    def add_gradients(self):
        for parameter, master in self.masters.items():
            if parameter.grad is not None:
                master.grad = parameter.grad.float() + (0 if master.grad is None else master.grad)

    def average(self, master, fault):
        """A parameter that no rank has used keeps no gradient."""
        users = torch.tensor(float(master.grad is not None), device=master.device)
        dist.all_reduce(users)
        gradient = torch.zeros_like(master) if master.grad is None else master.grad
        gradient = gradient.contiguous()
        if fault == "takes_one_rank":
            dist.broadcast(gradient, 1)
        else:
            dist.all_reduce(gradient)
            gradient /= dist.get_world_size()
        if fault == "factor":
            gradient *= float(AMOUNT)
        if fault == "drops_a_row":
            gradient[0] = 0
        master.grad = gradient if users > 0 else None

    def weights(self):
        return self.model.places()

"""An engine with one fault: it sums the ranks' gradients and does not average them.

It uses only what release 0.1 gives an engine, so that any other verdict than a mismatch shows a broken interface.
"""

import torch
import torch.distributed as dist

PLAN_MEMBERS = """device dtype master_weights optimizer momentum weight_decay epsilon clip accumulation
    accumulation_dtype communication_dtype scaling options""".split()


class Engine:
    def __init__(self, model, plan, group):
        for member in PLAN_MEMBERS:
            assert hasattr(plan, member), f"the plan has no {member}"
        self.model, self.plan, self.group = model, plan, group
        optimizer_class = getattr(torch.optim, plan.optimizer_class)
        self.optimizer = optimizer_class(model.parameter_groups(), **plan.optimizer_settings)
        for tensor in model.state_dict().values():
            packed = tensor.clone(memory_format=torch.contiguous_format)
            dist.broadcast(packed, 0, group)
            tensor.copy_(packed)

    def step(self, batches):
        self.optimizer.zero_grad()
        losses = []
        for batch in batches:
            loss = self.model(batch)
            losses.append(loss.item())
            (loss / self.plan.accumulation).backward()
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                total = parameter.new_zeros(parameter.shape)
                total += 0 if parameter.grad is None else parameter.grad
                dist.all_reduce(total, group=self.group)
                parameter.grad = total
        self.optimizer.step()
        return {"losses": losses}

    def weights(self):
        return self.model.places()

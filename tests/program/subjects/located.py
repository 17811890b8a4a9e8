"""An engine that shows only its weights. Its option `fault` plants one, as in "scaled_output at model.norm"."""

import torch
import torch.distributed as dist
from torch import nn

FAULTS_BY_ARCHITECTURE = {
    "llama": [
        ("forward", "scaled_output", "model.layers.1.mlp.up_proj"),
        ("forward", "rolled_input", "model.layers.0.self_attn.k_proj"),
        ("backward", "scaled_input_gradient", "model.layers.0.self_attn.v_proj"),
        ("backward", "scaled_own_gradient", "model.layers.1.input_layernorm.weight"),
        ("reduction", "not_averaged", "model.layers.0.mlp.down_proj.weight"),
        ("reduction", "last_row_lost", "model.layers.1.self_attn.o_proj.weight"),
        ("update", "higher_rate", "model.norm.weight"),
    ],
    "gpt2": [
        ("forward", "left_out", "transformer.h.1.mlp.act"),
        ("forward", "scaled_output", "transformer.h.0.attn"),
        ("backward", "detached_input", "transformer.h.1.mlp.c_fc"),
        ("backward", "scaled_input_gradient", "transformer.h.0.ln_2"),
        ("reduction", "not_reduced", "transformer.wpe.weight"),
        ("update", "not_updated", "transformer.h.0.mlp.c_proj.bias"),
        ("update", "higher_rate", "transformer.h.1.attn.c_attn.weight"),
    ],
    "bert": [
        ("forward", "run_twice", "bert.encoder.layer.0.output.LayerNorm"),
        ("backward", "scaled_input_gradient", "bert.encoder.layer.1.attention.output.LayerNorm"),
        ("reduction", "not_averaged", "bert.encoder.layer.0.attention.self.value.bias"),
        ("reduction", "not_reduced", "bert.encoder.layer.1.output.dense.weight"),
        ("update", "not_updated", "bert.embeddings.LayerNorm.weight"),
        ("update", "higher_rate", "bert.encoder.layer.0.intermediate.dense.weight"),
    ],
}
FACTOR = 1.05


def with_scaled_gradient(tensor):
    alias = tensor.view_as(tensor)
    alias.register_hook(lambda gradient: gradient * FACTOR)
    return alias


def scaled(output):
    return (output[0] * FACTOR, *output[1:]) if isinstance(output, tuple) else output * FACTOR


class Twice(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(self.inner(x) + x.roll(1, -1))


def plant_in_passes(root, fault, name):
    input_changes = {
        "rolled_input": lambda x: x.roll(1, -1),
        "scaled_input_gradient": with_scaled_gradient,
        "detached_input": torch.Tensor.detach,
    }
    if fault in input_changes:
        root.get_submodule(name).register_forward_pre_hook(lambda _, inputs: input_changes[fault](inputs[0]))
    elif fault == "scaled_output":
        root.get_submodule(name).register_forward_hook(lambda _, inputs, output: scaled(output))
    elif fault == "scaled_own_gradient":
        root.get_parameter(name).register_hook(lambda gradient: gradient * FACTOR**2)
    elif fault in ("left_out", "run_twice"):
        root.set_submodule(name, nn.Identity() if fault == "left_out" else Twice(root.get_submodule(name)))


class Engine:
    @staticmethod
    def spec():
        faults = [f"{fault} at {name}" for rows in FAULTS_BY_ARCHITECTURE.values() for _, fault, name in rows]
        return {"compute_dtypes": ["bfloat16"], "options": [{"name": "fault", "values": faults, "is_size": False}]}

    def __init__(self, model, plan, group):
        self.model = model
        self.plan = plan
        self.names = {each: name for name, each in model.layers[0].named_parameters()}
        self.masters = {each: each.detach().float().clone() for each in model.parameters()}
        groups = [{**each, "params": [self.masters[p] for p in each["params"]]} for each in model.parameter_groups()]
        self.optimizer = torch.optim.SGD(groups)
        self.fault, _, self.target = plan.options.get("fault", "").partition(" at ")
        # Only the last rank's passes are wrong, so that the report has a rank to name.
        if dist.get_rank() == plan.world - 1:
            plant_in_passes(model.layers[0], self.fault, self.target)

    def fault_of(self, parameter):
        return self.fault if self.names[parameter] == self.target else ""

    def step(self, batches):
        self.model.zero_grad()
        for batch in batches:
            (self.model(batch) / self.plan.accumulation).backward()
        for parameter, master in self.masters.items():
            master.grad = self.reduced(parameter)
        before = {parameter: master.clone() for parameter, master in self.masters.items()}
        self.optimizer.step()
        for parameter, master in self.masters.items():
            share = {"higher_rate": FACTOR, "not_updated": 0.0}.get(self.fault_of(parameter), 1.0)
            parameter.data.copy_(master.copy_(before[parameter].lerp(master, share)))

    def reduced(self, parameter):
        own = (
            torch.zeros(parameter.shape, device=parameter.device) if parameter.grad is None else parameter.grad.float()
        )
        total = own.clone()
        dist.all_reduce(total)
        if self.fault_of(parameter) == "last_row_lost":
            total[-1] = 0
        return {"not_averaged": total, "not_reduced": own}.get(self.fault_of(parameter), total / self.plan.world)

    def weights(self):
        return list(self.masters)

"""A training case's model, as an nn.Module."""

from typing import Any

import torch
from torch import nn

from . import layers
from .plan import Call, Plan


class Model(nn.Module):
    def __init__(self, plan: Plan, *modules: nn.Module) -> None:
        super().__init__()
        self.plan = plan
        self.layers = nn.ModuleList(modules)

    def forward(self, batch: list[Call]) -> torch.Tensor:
        loss = torch.zeros((), device=self.plan.device)
        if self.plan.calls_have("source"):
            outputs: list[torch.Tensor] = []
        if self.plan.calls_have("spike"):
            loss_gradients: list[torch.Tensor] = []
        for call in batch:
            x = None
            if self.plan.calls_have("x") and call.x is not None:
                x = torch.tensor(call.x, dtype=getattr(torch, call.dtype), device=self.plan.device)
            if self.plan.calls_have("source") and call.source is not None:
                x = outputs[call.source].to(getattr(torch, call.dtype))
            if self.plan.calls_have("spike") and call.spike is not None:
                plant_spike(self.layers[call.layer], call.spike, loss_gradients)
            output = self.layers[call.layer](x)
            if self.plan.calls_have("source"):
                outputs.append(output)
            if self.plan.has_complex and output.is_complex():
                output = torch.view_as_real(output)
            if self.plan.calls_have("labels") and call.labels is not None:
                labels = torch.tensor(call.labels, device=self.plan.device)
                loss = loss + nn.functional.cross_entropy(output.float(), labels)
                continue
            weighting = torch.tensor(call.weighting, dtype=torch.float32, device=self.plan.device)
            loss = loss + (output * weighting.view(output.shape)).sum()
        if self.plan.calls_have("spike"):
            loss.register_hook(loss_gradients.append)
        return loss

    def places(self) -> list[nn.Parameter]:
        """A tied parameter appears once for each layer that holds it."""
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    def parameter_groups(self) -> list[dict[str, Any]]:
        if len(self.plan.learning_rates) == 1:
            return [{"params": list(self.parameters()), "lr": self.plan.learning_rates[0]}]
        group_of = dict(zip(self.places(), self.plan.groups, strict=True))
        return [
            {"params": [parameter for parameter in self.parameters() if group_of[parameter] == group], "lr": rate}
            for group, rate in enumerate(self.plan.learning_rates)
        ]

    def optimizer(self) -> Any:
        return getattr(torch.optim, self.plan.optimizer_class)(self.parameter_groups(), **self.plan.optimizer_settings)


def plant_spike(layer: nn.Module, spike: tuple[int, str], loss_gradients: list[torch.Tensor]) -> None:
    """Adds a value, times the loss's own gradient, to one element of the gradient of the layer's first parameter."""
    path, _, name = next(layer.named_parameters())[0].rpartition(".")
    handles: list[Any] = []

    def add_spike(gradient: torch.Tensor) -> torch.Tensor:
        handles.pop().remove()
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        flat = (torch.view_as_real(gradient) if gradient.is_complex() else gradient).view(-1)
        flat[spike[0] % len(flat)] += (loss_gradients[0] * float(spike[1])).to(flat.dtype)
        return gradient

    def watch_weight(module: nn.Module, inputs: Any, output: Any) -> None:
        handles.pop().remove()
        handles.append(getattr(module, name).register_hook(add_spike))

    handles.append(layer.get_submodule(path).register_forward_hook(watch_weight, prepend=True))


def make_tensor(
    plan: Plan, values: list[float], shape: list[int], dtype: str, strides: list[int] | None = None, offset: int = 0
) -> torch.Tensor:
    tensor = torch.tensor(values, device=plan.device)
    if plan.has_complex and dtype.startswith("complex"):
        tensor = torch.complex(tensor[0::2], tensor[1::2])
    tensor = tensor.to(getattr(torch, dtype)).view(shape)
    if plan.has_strides and strides is not None:
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        tensor = tensor.new_full((offset + span,), 99).as_strided(shape, strides, offset).copy_(tensor)
    return tensor


def holding(module: nn.Module, *tensors: torch.Tensor) -> nn.Module:
    """Gives the module these parameters in place of its own."""
    for key, tensor in zip(module.state_dict(), tensors, strict=True):
        path, _, name = key.rpartition(".")
        setattr(module.get_submodule(path), name, tensor)
    return module


def make_model(plan: Plan, start: int) -> Model:
    tensors = []
    for spec in plan.tensors:
        tensor = make_tensor(plan, spec.starts[start], spec.shape, spec.dtype, spec.strides, spec.offset)
        tensors.append(tensor if spec.role == "buffer" else nn.Parameter(tensor, spec.role == "trained"))
    modules = []
    for layer in plan.layers:
        name, arguments = layer.constructor(plan.tensors)
        make, own = getattr(layers, name, None) or getattr(nn, name), [tensors[index] for index in layer.tensors]
        modules.append(holding(make(**arguments), *own) if arguments else make(*own))
    return Model(plan, *modules)

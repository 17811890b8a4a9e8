"""Puts DeepSpeed's own layers into a transformer: experts, Ulysses' attention, and a pipeline's list of layers."""

from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from ..parallel.model import Stack, as_tuple, unwrapped
from ..plan import TransformerPlan
from ..tracing.labels import remove_label


class DeepSpeedMixture(nn.Module):
    """It drops no token and draws no random number, since one device could not follow either."""

    def __init__(self, mixture: Any, plan: TransformerPlan, ep_mesh: Any) -> None:
        super().__init__()
        self.layer = deepspeed.moe.layer.MoE(
            plan.width,
            mixture.experts["0"],
            plan.experts,
            ep_mesh.size(),
            plan.experts_per_token,
            min_capacity=0,
            drop_tokens=False,
            use_rts=False,
            top2_2nd_expert_sampling=False,
        ).to(plan.device)
        router = self.layer.deepspeed_moe.gate.wg
        router.load_state_dict(mixture.router.state_dict())
        router.requires_grad_(mixture.router.weight.requires_grad)
        # The layers of this rank by their names in the plain model. A dict keeps them from being children twice.
        self.plain_names = {"router": router}
        experts = self.layer.deepspeed_moe.experts.deepspeed_experts
        for number, expert in enumerate(experts, ep_mesh.get_local_rank() * len(experts)):
            expert.load_state_dict(mixture.experts[str(number)].state_dict())
            self.plain_names |= {f"experts.{number}.{name}": layer for name, layer in expert.named_children()}

    def forward(self, x: Tensor) -> Any:
        return self.layer(x)[:2]


class UlyssesCore(nn.Module):
    def __init__(self, core: nn.Module, group: Any) -> None:
        super().__init__()
        self.attention = deepspeed.sequence.layer.DistributedAttention(core, group, scatter_idx=2, gather_idx=1)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, is_seen: Tensor | None) -> Any:
        return self.attention(queries, keys, values, 0, is_seen=is_seen)


class PipelineLayer(nn.Module):
    """A layer of DeepSpeed's pipeline takes one tensor or one tuple."""

    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, state: Any) -> Any:
        return unwrapped(self.part(*as_tuple(state)))


def tied_logits(embedding: Any, state: Any) -> Any:
    hidden, *others = as_tuple(state)
    return unwrapped((torch.nn.functional.linear(hidden, embedding.part.tokens.weight), *others))


def pipeline_layers(model: Stack) -> list[Any]:
    """Each stage is filled up to the same length, so that a uniform partition gives the case's stages.

    A tied head is the embedding's layer once more, as in Megatron-DeepSpeed.
    """

    def tied(**options: Any) -> Any:
        spec = deepspeed.pipe.TiedLayerSpec
        return spec("embedding", PipelineLayer, model.embedding, tied_weight_attr="part.tokens.weight", **options)

    stages: list[list[Any]] = [[PipelineLayer(model.get_submodule(part)) for part in each] for each in model.stages]
    if model.plan.tied:
        head = model.get_submodule("head")
        head.logits = nn.Identity()
        # Its output is no longer the logits, which a trace would take for a fault.
        remove_label(head)
        stages[0][0] = tied()
        stages[-1].append(tied(forward_fn=tied_logits))
    length = max(map(len, stages))
    return [layer for stage in stages for layer in stage + [nn.Identity()] * (length - len(stage))]


def layers_by_plain_name(model: Stack) -> dict[str, Any]:
    layers: dict[str, Any] = {}
    for name, module in model.named_modules():
        if isinstance(module, DeepSpeedMixture):
            layers |= {f"{name}.{inner}": layer for inner, layer in module.plain_names.items()}
        elif ".mixture." not in name:
            layers[name] = module
    return layers

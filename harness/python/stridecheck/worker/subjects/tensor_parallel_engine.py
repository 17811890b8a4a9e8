"""torch.distributed.tensor.parallel on a whole transformer, with FSDP2 over it, and context parallelism on a GPU."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.tensor import Replicate, Shard, parallel
from torch.distributed.tensor.experimental import context_parallel
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..meshes import whole
from ..parallel.model import Stack
from ..parallel.steps import StepInput, TokenBatch, recorded_masks
from ..plan import TransformerPlan
from .mesh_loop import LOOP_FEATURES, LOOP_WORKAROUNDS, MeshLoop, data_mesh, fsdp_settings, gpu_options
from .torch_loop import flag


def parallel_spec() -> dict[str, Any]:
    uneven = ["uneven_inner_width", "uneven_vocabulary", "uneven_tokens"]
    return {
        # Attention on the CPU has no strategy for context parallelism.
        "axes": ["dp_replicate", "dp", "tp", *["cp"] * torch.cuda.is_available()],
        "features": [*LOOP_FEATURES, *uneven, "token_weighted", "float16", "loss_scaling", "dropout", "batch_norm"],
        "options": [
            flag("sequence_parallel", needs=["tp"]),
            flag("loss_parallel", needs=["tp"]),
            flag("embedding_by_columns", needs=["tp", "!tied"]),
            flag("fully_shard", needs=["!dp|dp_replicate|cp"]),
            flag("cpu_offload", needs=["dp|dp_replicate|cp|fully_shard"]),
            *gpu_options(),
            flag("reduce_in_float32", needs=["bfloat16|float16", "dp|dp_replicate|cp|fully_shard"]),
        ],
        "lacks": [
            ["hysteresis"],
            # No style handles these where each rank has other tokens. A local output is also taken to be an even shard.
            ["experts|shared_scale|batch_norm|uneven_tokens", "sequence_parallel"],
            ["label_smoothing", "loss_parallel"],
            # Context parallelism needs flash attention, whose only mask is the causal one.
            ["padding|uneven_tokens|balance_loss|dropout", "cp"],
            ["cp", "!bfloat16"],
            ["cp", "!causal"],
        ],
    }


def parallel_workarounds(device: str) -> list[str]:
    return [*LOOP_WORKAROUNDS, "a tied head is tied again after parallelize_module, which makes new parameters"]


def mlp_styles(mlp: Any, layout: Any) -> dict[str, Any]:
    """The inner activations stay DTensors, which allows uneven shards and gives dropout its placement."""
    widening = ["up", "gate"] if mlp.gate is not None else ["up"]
    styles = {name: parallel.ColwiseParallel(input_layouts=layout, use_local_output=False) for name in widening}
    return {**styles, "down": parallel.RowwiseParallel(output_layouts=layout)}


def block_styles(plan: TransformerPlan, layout: Any) -> dict[str, Any]:
    styles: dict[str, Any] = {f"attention.{name}": parallel.ColwiseParallel() for name in ("query", "key", "value")}
    styles["attention.output"] = parallel.RowwiseParallel(output_layouts=layout)
    if plan.query_key_norm:
        by_heads = parallel.SequenceParallel(sequence_dim=2, use_local_output=True)
        styles |= {"attention.query_norm": by_heads, "attention.key_norm": by_heads}
    if layout.is_shard():
        layouts: Any = {"input_layouts": (layout, None), "desired_input_layouts": (Replicate(), None)}
        styles["attention"] = parallel.PrepareModuleInput(**layouts)
        styles |= {"attention_norm": parallel.SequenceParallel(), "mlp_norm": parallel.SequenceParallel()}
        if plan.dropout:
            styles["dropout"] = parallel.SequenceParallel(use_local_output=True)
    return styles


def split_tensors(model: Any, plan: TransformerPlan, tp_mesh: Any) -> None:
    """`layout` is how the ranks hold the hidden states between two layers."""
    layout = Shard(1) if plan.options.get("sequence_parallel") else Replicate()
    table_style = parallel.ColwiseParallel if plan.options.get("embedding_by_columns") else parallel.RowwiseParallel
    for table in model.embedding.children():
        parallel.parallelize_module(table, tp_mesh, table_style(input_layouts=Replicate(), output_layouts=layout))
    for block in model.blocks():
        parallel.parallelize_module(block, tp_mesh, block_styles(plan, layout))
        for mlp in [module for module in block.modules() if hasattr(module, "down")]:
            parallel.parallelize_module(mlp, tp_mesh, mlp_styles(mlp, layout))
    keeps_shards = bool(plan.options.get("loss_parallel"))
    logits_layout = Shard(-1) if keeps_shards else Replicate()
    style = parallel.ColwiseParallel(
        input_layouts=layout, output_layouts=logits_layout, use_local_output=not keeps_shards
    )
    parallel.parallelize_module(model.head.logits, tp_mesh, style)
    if layout.is_shard():
        parallel.parallelize_module(model.head.norm, tp_mesh, parallel.SequenceParallel())
    if plan.tied:
        model.head.logits.weight = model.embedding.tokens.weight


class ParallelEngine(MeshLoop):
    def __init__(self, model: Stack, plan: TransformerPlan, mesh: Any) -> None:
        if mesh["tp"].size() > 1:
            split_tensors(model, plan, mesh["tp"])
        if mesh.size() > mesh["tp"].size() or plan.options.get("fully_shard"):
            for module in [*model.blocks(), model]:
                fsdp.fully_shard(module, mesh=data_mesh(mesh, ("dp", "cp")), **fsdp_settings(plan))
        super().__init__(model, plan, mesh)

    def run_micro_batch(self, batch: TokenBatch, is_last: bool) -> float:
        with parallel.loss_parallel() if self.plan.options.get("loss_parallel") else contextlib.nullcontext():
            if self.mesh["cp"].size() > 1:
                return self.run_own_tokens(batch)
            return super().run_micro_batch(batch, is_last)

    def run_own_tokens(self, batch: TokenBatch) -> float:
        """FSDP2 averages over `cp` too, so each rank's share of the loss is multiplied by their number."""
        cp_mesh = self.mesh["cp"]
        counted = int((batch.labels >= 0).sum())
        own_tokens = context_parallel(cp_mesh, buffers=[*batch.inputs, batch.labels], buffer_seq_dims=[1] * 4)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION), own_tokens:
            loss = self.held.loss(self.held(*batch.inputs), batch.labels, counted)
            self.go_backward(loss * batch.weight * cp_mesh.size())
        total = whole(loss.detach()).clone()
        dist.all_reduce(total, group=cp_mesh.get_group())
        return float(total)

    def step(self, step: StepInput) -> dict[str, Any]:
        dropouts = {name: module for name, module in self.held.named_modules() if isinstance(module, nn.Dropout)}
        with recorded_masks({} if step.forward_only else dict(dropouts)) as masks:
            report = super().step(step)
        for name, mask in masks.items():
            is_sharded = name.count(".") > 1 or self.plan.options.get("sequence_parallel")
            report.setdefault("sharded_masks" if is_sharded else "replicated_masks", {})[name] = mask
        return report

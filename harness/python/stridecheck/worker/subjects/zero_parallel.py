"""DeepSpeed's pipeline, experts, AutoTP and Ulysses, each over data parallelism and ZeRO."""

from types import SimpleNamespace
from typing import Any

import deepspeed
import deepspeed.moe.utils
import deepspeed.sequence.cross_entropy
import deepspeed.sequence.layer
import torch
import torch.distributed as dist
from torch import Tensor

from ..parallel.model import Stack, as_tuple
from ..parallel.steps import StepInput, TokenBatch, overflowing
from ..plan import TransformerPlan
from .gloo_limits import SENDS_CONTRACT
from .shards import joined
from .torch_loop import flag
from .zero import loss_scale_of, package_workarounds, prepare
from .zero_config import SHORT_NAMES, put, scale_settings
from .zero_layers import DeepSpeedMixture, UlyssesCore, layers_by_plain_name, pipeline_layers

__all__ = ["ParallelEngine", "prepare"]

# AutoTP splits these layers by their outputs, and these by their inputs.
BY_COLUMNS = ["query", "key", "value", "gate", "up", "logits"]
BY_ROWS = ["output", "down"]

ANY_ZERO_STAGE = "stage=1|stage=2|stage=3"
# An option's name is its config key, without `zero_optimization.`
ZERO_KEYS: list[dict[str, Any]] = [
    {"name": "offload_optimizer.device", "values": ["cpu"], "needs": [ANY_ZERO_STAGE]},
    {"name": "overlap_comm", "values": [True], "needs": [ANY_ZERO_STAGE]},
    {"name": "contiguous_gradients", "values": [False], "needs": ["stage=1|stage=2"]},
    {"name": "reduce_scatter", "values": [False], "needs": [ANY_ZERO_STAGE]},
    {"name": "reduce_bucket_size", "needs": [ANY_ZERO_STAGE]},
]
TOP_KEYS: list[dict[str, Any]] = [
    {"name": "data_types.grad_accum_dtype", "values": ["fp32"], "needs": ["bfloat16", ANY_ZERO_STAGE]},
    {"name": "pipeline.activation_checkpoint_interval", "values": [1, 2], "needs": ["pp", "!batch_norm"]},
    {"name": "pipeline.use_reentrant", "values": [False], "needs": ["pipeline.activation_checkpoint_interval"]},
    {"name": "tensor_parallel.tp_overlap_comm", "values": [True], "needs": ["tp"]},
]

CONTRACT = [
    *SENDS_CONTRACT,
    {
        "reason": "DeepSpeed's experts need contiguous gradients that are reduce-scattered under ZeRO 2",
        "source": "_configure_moe_settings in deepspeed/runtime/zero/stage_1_and_2.py",
        "message": "in ZeRO Stage 2 must be set to True for MoE",
        "when": ["experts", "contiguous_gradients=false|reduce_scatter=false"],
    },
]


def why_not_parallel() -> str:
    if hasattr(deepspeed.utils.groups, "_release_process_group_references"):
        return ""
    return "this DeepSpeed cannot forget its process groups, so it can have only one mesh; 0.20.3 can"


def parallel_spec() -> dict[str, Any]:
    return {
        "axes": ["pp", "dp", "ep", "cp", "tp"],
        "features": [
            *("block_variants", "batch_norm", "shared_expert", "balance_loss", "tied", "frozen", "padding"),
            *("several_outputs", "strided_outputs", "uneven_blocks", "uneven_heads", "uneven_inner_width"),
            *("uneven_vocabulary", "uneven_micro_batches", "few_micro_batches", "ignored_labels", "forward_only"),
            *("bfloat16", "float16", "loss_scaling", "adam", "momentum", "clip"),
        ],
        "options": [
            {"name": "stage", "values": [0, 1, 2, 3], "is_path": True},
            *ZERO_KEYS,
            *TOP_KEYS,
            flag("vocab_parallel_loss", needs=["tp", "!tied|label_smoothing"]),
        ],
        "scale_grows_late": True,
        "lacks": [
            ["loss_scaling", "!float16"],
            # DeepSpeed leaves the layers of these combinations to Megatron-DeepSpeed.
            ["tp", "pp|cp"],
            ["cp", "pp"],
            ["experts", "tp|cp"],
            ["stage=2|stage=3", "pp"],
            ["stage=3", "experts"],
            # With two experts for each token, its balance loss is GShard's, which counts only the first.
            ["balance_loss", "top_k"],
        ],
    }


def parallel_workarounds(device: str) -> list[str]:
    return [
        *package_workarounds(device),
        "torch's optimizers are allowed (zero_allow_untested_optimizer, zero_force_ds_cpu_optimizer)",
        "reduce_bucket_size is at most 4096, and an overflow at the minimum loss scale is skipped, not raised",
        "DeepSpeed forgets its process groups before each engine, since it keeps one mesh for a whole process",
        "experts drop no token and draw no random number (drop_tokens, use_rts, top2_2nd_expert_sampling)",
        "a pipeline's stages are filled up with nn.Identity, so that a uniform partition gives those of the case",
        "a run resumes on the same mesh, because another takes the conversion to a universal checkpoint",
    ]


def split_layers(plan: TransformerPlan) -> list[dict[str, Any]]:
    """AutoTP's `layer_specs`. It leaves a tied head whole."""

    def spec(names: list[str], kind: str, **members: Any) -> dict[str, Any]:
        return {"patterns": [rf".*\.{name}\.(weight|bias)$" for name in names], "partition_type": kind, **members}

    specs = [spec(BY_COLUMNS[:-1], "column"), spec(BY_ROWS, "row")]
    specs.append(spec(["query_norm", "key_norm"], "skip", grad_allreduce=True))
    if not plan.tied:
        specs.append(spec(["logits"], "column", gather_output=not plan.options.get("vocab_parallel_loss")))
    return specs


def parallel_config(plan: TransformerPlan, mesh: Any) -> dict[str, Any]:
    config: dict[str, Any] = {
        "train_micro_batch_size_per_gpu": plan.rows,
        "gradient_accumulation_steps": plan.micro_batches,
        "gradient_clipping": plan.clip,
        "zero_optimization": {"stage": plan.options.get("stage", 0), "reduce_bucket_size": 4096},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "bf16": {"enabled": plan.dtype == "bfloat16"},
        "fp16": {"enabled": plan.dtype == "float16", **scale_settings(plan.scaling)},
    }
    if plan.norm == "batch":
        # PyTorch's norm needs its statistics in the dtype of its weights, and DeepSpeed casts no buffer by default.
        put(config, "data_types.buffer_dtype", SHORT_NAMES[plan.dtype])
    if mesh["tp"].size() > 1:
        partitions = {"use_default_specs": False, "layer_specs": split_layers(plan)}
        config["tensor_parallel"] = {"autotp_size": mesh["tp"].size(), "partition_config": partitions}
    if mesh["cp"].size() > 1:
        config |= {"sequence_parallel_size": mesh["cp"].size(), "data_parallel_size": mesh["dp"].size()}
    for prefix, rows in (("zero_optimization.", ZERO_KEYS), ("", TOP_KEYS)):
        for name in [row["name"] for row in rows if row["name"] in plan.options]:
            put(config, prefix + name, plan.options[name])
    return config


class ParallelEngine:
    def __init__(self, model: Any, plan: TransformerPlan, mesh: Any) -> None:
        self.model: Stack = model
        self.plan = plan
        self.mesh = mesh
        deepspeed.init_distributed()
        deepspeed.utils.groups._release_process_group_references()
        for block in model.blocks():
            if plan.experts:
                block.mixture = DeepSpeedMixture(block.mixture, plan, mesh["ep"])
            if mesh["cp"].size() > 1:
                block.attention.core = UlyssesCore(block.attention.core, mesh["cp"].get_group())
        # AutoTP keeps a head's channels together by these numbers.
        heads = plan.key_value_heads * plan.queries_per_key
        model.config = SimpleNamespace(
            num_key_value_heads=plan.key_value_heads, num_attention_heads=heads, hidden_size=plan.width
        )
        self.is_pipeline = mesh["pp"].size() > 1
        if self.is_pipeline:
            layers = pipeline_layers(model)
            model = deepspeed.PipelineModule(layers, mesh["pp"].size(), loss_fn=model.loss, partition_method="uniform")
        arguments = {"model": model, "config": parallel_config(plan, mesh), "optimizer": self.make_optimizer}
        groups = [{"params": [each for each in model.parameters() if each.requires_grad], "name": "all"}]
        if plan.experts:
            groups = deepspeed.moe.utils.split_params_into_different_moe_groups_for_optimizer(groups)
        self.engine = deepspeed.initialize(**arguments, model_parameters=groups)[0]
        self.layers = layers_by_plain_name(self.model)

    def make_optimizer(self, groups: Any) -> Any:
        return self.model.optimizer(groups)

    def step(self, step: StepInput) -> dict[str, Any]:
        if self.plan.scaling is not None and hasattr(self.engine.optimizer, "loss_scaler"):
            self.engine.optimizer.loss_scaler.raise_error_at_min_scale = False
        with overflowing(self.layers.get(step.overflow.removesuffix(".weight")) if step.overflow else None):
            report = self.run_pipeline(step) if self.is_pipeline else self.run_micro_batches(step)
        if self.plan.scaling is not None and not step.forward_only:
            report |= {"skipped": not self.engine.was_step_applied(), "loss_scale": loss_scale_of(self.engine)}
        return report

    def run_pipeline(self, step: StepInput) -> dict[str, Any]:
        batches = iter([(batch.inputs, batch.labels) for batch in step.micro_batches])
        return {"mean_loss": self.engine.eval_batch(batches) if step.forward_only else self.engine.train_batch(batches)}

    def run_micro_batches(self, step: StepInput) -> dict[str, Any]:
        self.engine.train(not step.forward_only)
        losses = []
        for batch in step.micro_batches:
            with torch.set_grad_enabled(not step.forward_only):
                loss = self.loss_of(batch)
            losses.append(loss.detach().clone())
            dist.all_reduce(losses[-1], group=self.mesh["cp"].get_group())
            if not step.forward_only:
                self.engine.backward(loss)
                self.engine.step()
        return {"losses": losses}

    def loss_of(self, batch: TokenBatch) -> Tensor:
        """Under Ulysses it is the share of this rank's tokens, since DeepSpeed sums the gradients along that axis."""
        cp_mesh = self.mesh["cp"]
        own = [each.chunk(cp_mesh.size(), 1)[cp_mesh.get_local_rank()] for each in (*batch.inputs[:2], batch.labels)]
        outputs = self.engine(own[0], own[1], batch.is_seen)
        if not self.plan.options.get("vocab_parallel_loss"):
            return self.model.loss(outputs, own[2], counted=(batch.labels >= 0).sum())
        logits, group = as_tuple(outputs)[0], self.mesh["tp"].get_group()
        owners = joined(logits.new_full(logits.shape[-1:], group.rank()), 0, group)
        first = int((owners < group.rank()).sum())
        loss: Tensor = deepspeed.sequence.cross_entropy.vocab_parallel_cross_entropy(
            logits, batch.labels, tp_group=group, vocab_start_index=first, vocab_end_index=first + logits.shape[-1]
        )
        return loss

    def whole_weight(self, name: str, weight: Any) -> Tensor:
        with deepspeed.zero.GatheredParameters(weight):
            shard: Tensor = weight.detach().clone()
        *_, layer, kind = name.split(".")
        if layer in BY_COLUMNS or (layer in BY_ROWS and kind == "weight"):
            return joined(shard, 0 if layer in BY_COLUMNS else 1, self.mesh["tp"].get_group())
        return shard

    def weights(self) -> dict[str, Tensor]:
        """A later stage's copy of the embedding's layer stands only for the tied matrix."""
        held = set(self.engine.module.modules())
        weights = {}
        for prefix, layer in self.layers.items():
            for name in [f"{prefix}.{kind}" for kind in [*layer._parameters, *layer._buffers] if layer in held]:
                is_spare = name == "embedding.positions.weight" and self.mesh["pp"].get_local_rank() > 0
                if name in self.plan.start and not is_spare:
                    weights[name] = self.whole_weight(name, getattr(layer, name.rpartition(".")[2]))
        return weights

    def save(self, folder: str) -> None:
        self.engine.save_checkpoint(folder)

    def load(self, folder: str) -> None:
        self.engine.load_checkpoint(folder)

    def close(self) -> None:
        self.engine.destroy()

"""DeepSpeed's engine: ZeRO stages 0 to 3."""

from typing import Any

import deepspeed
import torch

from ..model import Model
from ..plan import Plan
from .layer_options import checkpoint_layers, compile_layers
from .torch_loop import make_rate_schedule, set_up_scaler
from .zero_config import deepspeed_config
from .zero_nvme import offload_to_files
from .zero_saved import saved_weights
from .zero_spec import apply_settings, prepare_run, spec  # noqa: F401

SUBJECT = {
    "name": "deepspeed",
    "description": "DeepSpeed's engine: ZeRO stages 0 to 3, pipelines, experts, AutoTP and Ulysses",
    "package": "deepspeed",
    "suites": ["sharding", "offload", "loss-scaling", "embedding", "checkpoint", "parallel", "model"],
    "parallel_file": "zero_parallel",
    "reads_config": True,
    "device_variable": "DS_ACCELERATOR",
    "prepares_package": True,
    "precomputed": ["deepspeed_config"],
}

# The first engine imports this, and with it most of torch.compile.
IMPORTED_LATE = ["deepspeed.runtime.zero.muon.muon_optimizer"]

CONTRACT = [
    {
        "reason": "ZeRO 1 and 2 reduce a parameter once in a backward pass, and each reentrant checkpoint is a pass",
        "source": "reduce_ipg_grads in deepspeed/runtime/zero/stage_1_and_2.py",
        "message": "Gradient computed twice for this partition",
        "when": ["checkpoint_activations=reentrant", "tied|used_twice", "stage=1|stage=2"],
    },
    {
        "reason": "ZeRO 3 offloads the optimizer's states only for DeepSpeed's own fused Adam",
        "source": "offload_states in deepspeed/runtime/zero/stage3.py",
        "message": "Offloading is supported only for DeepSpeed FusedAdam",
        "when": ["stage=3", "offload_states"],
    },
    {
        "reason": "without ZeRO, gradients accumulate in the model's dtype",
        "source": "_do_optimizer_sanity_check in deepspeed/runtime/engine.py",
        "message": "unsupported mix of",
        "when": ["stage=0", "accumulation_dtype", "half_precision"],
    },
    {
        "reason": "without ZeRO, the backward pass must go through the engine",
        "source": "_backward_prologue in deepspeed/runtime/engine.py",
        "message": "Direct calls to tensor.backward() are not supported",
        "when": ["stage=0", "tensor_backward"],
    },
    {
        "reason": "ZeRO 2 and 3 must reduce each micro-batch's gradients",
        "source": "no_sync in deepspeed/runtime/engine.py",
        "message": "no_sync context manager is incompatible",
        "when": ["stage=2|stage=3", "no_sync"],
    },
    {
        "reason": "unmanaged accumulation overlaps communication only where gradients are partitioned",
        "source": "_do_sanity_check in deepspeed/runtime/engine.py",
        "message": "supports ZeRO overlap_comm only with",
        "when": ["managed_gradient_accumulation=false", "overlap_comm", "stage=0|stage=1"],
    },
    {
        "reason": "ZeRO 2 and 3 neither predivide nor prescale gradients that they reduce-scatter",
        "source": "DeepSpeedZeroOptimizer and DeepSpeedZeroOptimizer_Stage3 in deepspeed/runtime/zero",
        "message": "with reduce scatter enabled",
        "when": ["gradient_predivide_factor|prescale_gradients", "stage=2|stage=3", "!reduce_scatter=false"],
    },
]


def prepare() -> None:
    """Lets DeepSpeed run float16 on any CPU, and without building its shared-memory all-reduce."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if deepspeed.get_accelerator().device_name() == "cpu":
        deepspeed.get_accelerator().is_fp16_supported = lambda: True


def package_workarounds(device: str) -> list[str]:
    """What `prepare` changes, for the report."""
    if device != "cpu":
        return []
    return ["DeepSpeed's shared-memory all-reduce is off", "DeepSpeed is told that this CPU has float16"]


def workarounds(device: str) -> list[str]:
    return [
        "torch's optimizers are allowed (zero_allow_untested_optimizer, zero_force_ds_cpu_optimizer)",
        "reduce_bucket_size is at most twice the model, or 4096; allgather_bucket_size is made even",
        "an overflow at the minimum loss scale is skipped, not raised (raise_error_at_min_scale)",
        "step() runs under no_grad, which DeepSpeed 0.18.7 to 0.18.9 need",
        "ZeRO 3's weights are gathered one at a time, because older releases wait only for the last of several",
        "a run resumes at the same world size, because another takes the conversion to a universal checkpoint",
    ]


def loss_scale_of(engine: Any) -> float:
    return float(getattr(engine.optimizer, "loss_scale_config", engine.optimizer).cur_scale)


def autocast_scaler_of(engine: Any) -> Any:
    return engine.torch_autocast_z0_gradscaler or engine.optimizer.torch_autocast_gradscaler


def whole_weights(parameters: list[torch.nn.Parameter]) -> list[torch.Tensor]:
    weights = []
    for parameter in parameters:
        with deepspeed.zero.GatheredParameters(parameter):
            weights.append(parameter.detach().clone())
    return weights


def reentrant_checkpoint(function: Any, x: Any) -> Any:
    """It gives the parameters a gradient only if some argument needs one, so its users add one that does."""
    return deepspeed.checkpointing.checkpoint(lambda x, _: function(x), x, torch.zeros(1, requires_grad=True))


def checkpoint_activations(model: Model, config: dict[str, Any]) -> None:
    offloads = config.get("activation_checkpointing", {}).get("cpu_checkpointing", False)
    deepspeed.checkpointing.configure(None, checkpoint_in_cpu=offloads)
    is_reentrant = model.plan.options["checkpoint_activations"] == "reentrant"
    checkpoint_layers(model, reentrant_checkpoint if is_reentrant else deepspeed.checkpointing.non_reentrant_checkpoint)


def full_gradients(engine: Any, model: Model) -> list[torch.Tensor | None]:
    scale = 1 if model.plan.scaling is None else loss_scale_of(engine)
    trained = [parameter if parameter.requires_grad else None for parameter in model.places()]
    scaled = [None if each is None else deepspeed.utils.safe_get_full_grad(each) for each in trained]
    return [None if gradient is None else gradient.float() / scale for gradient in scaled]


class Engine:
    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.plan = plan
        self.model = model
        config = deepspeed_config(plan)
        if plan.options.get("optimizer_on_nvme") or plan.options.get("parameters_on_nvme"):
            self.nvme_folder = offload_to_files(config, plan)
        if plan.options.get("weights_from"):
            config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
        if plan.options.get("compile"):
            compile_layers(model, plan.options["compile"])
        if plan.options.get("zero_init") and plan.options.get("stage") == 3:
            deepspeed.zero.Init(module=model, config_dict_or_path=config)
        arguments: dict[str, Any] = {"model": model, "config": config}
        if plan.options.get("own_optimizer"):
            arguments["model_parameters"] = model.parameter_groups()
        else:
            arguments["optimizer"] = model.optimizer()
        # DeepSpeed makes the schedule once it has the optimizer, and then steps and saves it itself.
        if plan.has_rate_schedule:
            arguments["lr_scheduler"] = lambda optimizer: make_rate_schedule(optimizer, plan)
        self.engine = deepspeed.initialize(**arguments)[0]
        if plan.options.get("checkpoint_activations"):
            checkpoint_activations(model, config)
        if plan.autocast_dtype == "float16":
            set_up_scaler(autocast_scaler_of(self.engine), plan)

    def step(self, batches: list[Any]) -> dict[str, Any]:
        optimizer = self.engine.optimizer
        if self.plan.scaling is not None and hasattr(optimizer, "loss_scaler"):
            optimizer.loss_scaler.raise_error_at_min_scale = False
        # A managed engine counts the micro-batches itself, and expects step() after each one.
        is_managed = self.plan.options.get("managed_gradient_accumulation", True)
        is_manual = self.plan.options.get("manual_boundary", False)
        report: dict[str, Any] = {"losses": []}
        for index, batch in enumerate(batches):
            is_last = index == len(batches) - 1
            if is_managed and (is_manual or self.plan.sets_windows_by_hand):
                self.engine.set_gradient_accumulation_boundary(is_last)
            if self.plan.options.get("no_sync") and is_manual and not is_last:
                with self.engine.no_sync():
                    report["losses"].append(self.forward_and_backward(batch))
            else:
                report["losses"].append(self.forward_and_backward(batch))
            if self.plan.options.get("read_gradients") and is_last:
                report["gradients"] = full_gradients(self.engine, self.model)
            if is_last or (is_managed and not is_manual):
                with torch.no_grad():
                    self.engine.step()
        if self.plan.options.get("read_norm"):
            report["gradient_norm"] = self.engine.get_global_grad_norm()
        if self.plan.options.get("offload_states"):
            self.engine.offload_states(non_blocking=self.plan.options.get("non_blocking", False))
            self.engine.reload_states(non_blocking=self.plan.options.get("non_blocking", False))
        if self.plan.autocast_dtype == "float16":
            # DeepSpeed does not say whether this scaler has skipped the step, so only the weights tell.
            report |= {"skipped": None, "loss_scale": autocast_scaler_of(self.engine).get_scale()}
        elif self.plan.scaling is not None:
            report["skipped"] = not self.engine.was_step_applied()
            report["loss_scale"] = loss_scale_of(self.engine)
            report["optimizer_steps"] = self.engine.global_steps - self.engine.skipped_steps
        return report

    def forward_and_backward(self, batch: Any) -> float:
        loss = self.engine(batch)
        value = float(loss.item())
        if self.plan.options.get("caller_divides_loss"):
            self.engine.backward(loss / self.plan.accumulation, scale_wrt_gas=False)
        elif self.plan.options.get("tensor_backward"):
            self.engine.scale(loss).backward()
        else:
            self.engine.backward(loss)
        return value

    def weights(self) -> list[torch.Tensor]:
        if self.plan.options.get("weights_from") and self.engine.global_steps == len(self.plan.steps):
            return saved_weights(self.engine, self.model, self.plan.options["weights_from"])
        places = self.model.places()
        return whole_weights(places) if self.plan.options.get("stage") == 3 else list(places)

    def save(self, folder: str) -> None:
        self.engine.save_checkpoint(folder)

    def load(self, folder: str) -> None:
        self.engine.load_checkpoint(folder)

    def close(self) -> None:
        self.engine.destroy()

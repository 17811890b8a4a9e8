"""DeepSpeed's engine: ZeRO stages 0 to 3."""

from typing import Any

import deepspeed
import torch

from ..model import Model
from ..plan import Plan
from .zero_config import CALL_OPTIONS, TOP_OPTIONS, ZERO_OPTIONS, deepspeed_config

CONTRACT = [
    {
        "reason": "without ZeRO, gradients accumulate in the model's dtype",
        "source": "_do_optimizer_sanity_check in deepspeed/runtime/engine.py",
        "message": "unsupported mix of",
        "when": ["stage=0", "accumulation_dtype", "half_precision"],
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


def workarounds(device: str, is_subject: bool) -> list[str]:
    on_cpu = ["DeepSpeed's shared-memory all-reduce is off", "DeepSpeed is told that this CPU has float16"]
    in_engine = [
        "torch's optimizers are allowed (zero_allow_untested_optimizer, zero_force_ds_cpu_optimizer)",
        "reduce_bucket_size is at most twice the model, or 4096; allgather_bucket_size is made even",
        "an overflow at the minimum loss scale is skipped, not raised (raise_error_at_min_scale)",
        "step() runs under no_grad, which DeepSpeed 0.18.7 to 0.18.9 need",
    ]
    return (on_cpu if device == "cpu" else []) + (in_engine if is_subject else [])


def has_option(name: str) -> bool:
    """Whether the installed release has the config key."""
    fields = deepspeed.runtime.zero.config.DeepSpeedZeroConfig.model_fields
    keys = {*fields, *(field.alias for field in fields.values()), "bf16"}
    keys |= {value for value in vars(deepspeed.runtime.constants).values() if isinstance(value, str)}
    return name.partition(".")[0] in keys


class Engine:
    @staticmethod
    def spec() -> dict[str, Any]:
        options = [*(row for row in (*ZERO_OPTIONS, *TOP_OPTIONS) if has_option(row[0])), *CALL_OPTIONS]
        return {
            "options": [
                {"name": "stage", "values": [0, 1, 2, 3], "is_path": True},
                *(dict(zip(("name", "values", "needs", "suite"), row, strict=True)) for row in options),
            ],
            "compute_dtypes": ["float16", "bfloat16"],
            "accumulation_dtypes": ["float32"],
            "communication_dtypes": ["float32", "float16", "bfloat16"],
            "optimizers": ["sgd", "adam", "adamw"],
            "momentum_and_decay": True,
            "clips": True,
            "scales_loss": True,
            "unused_gradient_is_zero": True,
            "scale_grows_late": True,
            "spreads_buffers": False,
            "lacks": [
                ["loss_scaling", "!float16"],
                ["odd_scale"],
                ["manual_boundary", "managed_gradient_accumulation=false"],
                ["own_optimizer", "!adaptive"],
            ],
        }

    def __init__(self, model: Model, plan: Plan, group: Any) -> None:
        self.plan = plan
        self.model = model
        config = deepspeed_config(plan)
        if plan.options.get("zero_init") and plan.options.get("stage") == 3:
            deepspeed.zero.Init(module=model, config_dict_or_path=config)
        if plan.options.get("own_optimizer"):
            self.engine = deepspeed.initialize(model=model, model_parameters=model.parameter_groups(), config=config)[0]
        else:
            self.engine = deepspeed.initialize(model=model, optimizer=model.optimizer(), config=config)[0]

    def step(self, batches: list[Any]) -> dict[str, Any]:
        optimizer = self.engine.optimizer
        if self.plan.scaling is not None and hasattr(optimizer, "loss_scaler"):
            optimizer.loss_scaler.raise_error_at_min_scale = False
        losses: list[float] = []
        for batch in batches:
            if self.plan.options.get("managed_gradient_accumulation", True) and (
                self.plan.sets_windows_by_hand or self.plan.options.get("manual_boundary")
            ):
                self.engine.set_gradient_accumulation_boundary(len(losses) + 1 == len(batches))
            loss = self.engine(batch)
            losses.append(loss.item())
            self.engine.backward(loss)
            if (
                self.plan.options.get("managed_gradient_accumulation", True)
                and not self.plan.options.get("manual_boundary")
            ) or len(losses) == len(batches):
                with torch.no_grad():
                    self.engine.step()
        if self.plan.scaling is None:
            return {"losses": losses}
        return {
            "losses": losses,
            "skipped": not self.engine.was_step_applied(),
            "loss_scale": float(getattr(optimizer, "loss_scale_config", optimizer).cur_scale),
            "optimizer_steps": self.engine.global_steps - self.engine.skipped_steps,
        }

    def weights(self) -> list[torch.Tensor]:
        if self.plan.options.get("stage") != 3:
            return list(self.model.places())
        weights = []
        # One at a time: given several, older releases wait only for the last, and Gloo may finish in any order.
        for parameter in self.model.places():
            with deepspeed.zero.GatheredParameters(parameter):
                weights.append(parameter.detach().clone())
        return weights

    def save(self, folder: str) -> None:
        self.engine.save_checkpoint(folder)

    def load(self, folder: str) -> None:
        self.engine.load_checkpoint(folder)

    def close(self) -> None:
        self.engine.destroy()


def with_settings(spec: dict[str, Any], settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """The spec under `--config` and `--own-optimizers`."""
    from .zero_file import pin_config

    if settings["config"]:
        spec = pin_config(spec, settings["config"], notes)
    if settings["own_optimizers"]:
        spec["options"].append({"name": "own_optimizer", "values": [True], "needs": ["adaptive"]})
        if settings["config"]:
            spec["pinned"]["engine"]["own_optimizer"] = True
    return spec

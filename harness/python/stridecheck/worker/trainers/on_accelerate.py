"""What Accelerate and the Trainer on top of it share."""

import contextlib
import os
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from accelerate import DistributedType, PartialState

from ..subjects.torch_loop import flag, set_up_scaler
from .job import Job

STRATEGIES = ["ddp", "fsdp", "fsdp2", "deepspeed"]
CPU_WORKAROUND = (
    "Accelerate offers FSDP and DeepSpeed only on accelerators, so for those it is told that the CPU is one"
)


def add_shared_options(strategy: str, spec: dict[str, Any]) -> None:
    spec["options"] += [flag("read_norm"), flag("reads_state_dict", suite="checkpoint")]
    if strategy == "deepspeed":
        spec["options"].append(flag("auto_values"))


def config_for_deepspeed(job: Job) -> dict[str, Any]:
    from .zero_strategy import trainer_config

    has_width = job.is_of_hugging_face and hasattr(job.model.layers[0].config, "hidden_size")
    config, job.nvme_folder = trainer_config(job.plan, has_width)
    return config


class AcceleratedJob(Job):
    """A subclass sets `accelerator` before its first report."""

    accelerator: Any

    def uses_cpu_mode(self) -> bool:
        return self.plan.device == "cpu" and self.plan.strategy == "ddp"

    def launched(self) -> contextlib.AbstractContextManager[Any]:
        """It sets the variables that `accelerate launch` would, and lets the CPU stand in for an accelerator."""
        if self.plan.strategy_is_an_fsdp:
            os.environ["ACCELERATE_USE_FSDP"] = "true"
        if self.plan.device == "cpu" and not self.uses_cpu_mode():
            os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
            return mock.patch.object(PartialState, "_prepare_backend", return_value=("gloo", DistributedType.MULTI_GPU))
        return contextlib.nullcontext()

    def fsdp_settings(self) -> dict[str, Any]:
        """The keys of the section `fsdp_config`, without their prefix."""
        options = self.options
        wraps = options.get("auto_wrap") or options.get("shard_each_layer")
        settings = {
            "auto_wrap_policy": "TRANSFORMER_BASED_WRAP" if wraps else "NO_WRAP",
            "cpu_offload": options.get("cpu_offload", False),
            "cpu_ram_efficient_loading": options.get("cpu_ram_efficient_loading", False),
        }
        if self.plan.strategy == "fsdp2":
            return settings | {
                "version": 2,
                "reshard_after_forward": options.get("reshard_after_forward", True),
                "state_dict_type": "FULL_STATE_DICT" if options.get("full_state_dict") else "SHARDED_STATE_DICT",
            }
        return settings | {
            "version": 1,
            "reshard_after_forward": options.get("sharding_strategy", "FULL_SHARD"),
            "state_dict_type": "SHARDED_STATE_DICT" if "state_dict" in options else "FULL_STATE_DICT",
            "backward_prefetch": options.get("backward_prefetch", "BACKWARD_PRE"),
            "use_orig_params": options.get("use_orig_params", False),
            "sync_module_states": options.get("sync_module_states", False),
        }

    def set_up_scaling(self, wrapped: Any) -> None:
        if self.plan.strategy == "deepspeed":
            if hasattr(wrapped.optimizer, "loss_scaler"):
                wrapped.optimizer.loss_scaler.raise_error_at_min_scale = False
        elif not self.loads:
            set_up_scaler(self.accelerator.scaler, self.plan)

    def scaling_report(self) -> dict[str, Any]:
        if self.plan.scaling is None:
            return {}
        if self.plan.strategy != "deepspeed":
            scale = self.accelerator.scaler.get_scale()
            return {"skipped": self.accelerator.optimizer_step_was_skipped, "loss_scale": scale}
        from ..subjects.zero import loss_scale_of

        return {"skipped": self.accelerator.optimizer_step_was_skipped, "loss_scale": loss_scale_of(self.wrapped)}

    def weights(self) -> list[torch.Tensor]:
        if not (self.options.get("reads_state_dict") and self.steps_done == len(self.plan.steps)):
            return super().weights()
        # Only the first rank gets the state dict, which is what a job publishes.
        state = self.accelerator.get_state_dict(self.wrapped)
        weights: list[Any] = [None]
        if dist.get_rank() == 0:
            weights = [self.in_the_cases_dtype([state[name].cpu() for name in self.names])]
        dist.broadcast_object_list(weights)
        return list(weights[0])

"""The Trainer of PyTorch Lightning."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from lightning import pytorch as lightning
from lightning.pytorch import strategies
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.distributed import fsdp
from torch.utils.data import DataLoader, DistributedSampler

from ..trainers.job import Job
from ..trainers.jobs_of_case import job_workarounds
from ..trainers.strategies import prepare_run, strategy_specs  # noqa: F401
from .fsdp2 import blocks
from .torch_loop import set_up_scaler

SUBJECT = {
    "name": "lightning",
    "description": "PyTorch Lightning's Trainer, over DDP, FSDP and DeepSpeed",
    "package": "lightning",
    "suites": ["model"],
    "reads_config": True,
    "default_model": "hf:llama",
    "backends": {"cuda": "cpu:gloo,cuda:nccl"},
}

PRECISION_NAMES = {"float32": "32", "float16": "16", "bfloat16": "bf16"}


def declare_trainer(settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    def amend(strategy: str, spec: dict[str, Any]) -> None:
        # Lightning steps a schedule after a skipped update too.
        spec["lacks"].append(["rate_schedule", "loss_scaling"])
        if strategy == "fsdp":
            # Lightning refuses to clip by the norm under FSDP.
            spec["clips"] = False
        if strategy == "deepspeed":
            # With the optimizer of a config, Lightning asks the module for neither groups nor a schedule.
            spec["lacks"].append(["groups|rate_schedule", "own_optimizer"])

    return {"strategies": strategy_specs(["ddp", "fsdp", "deepspeed"], settings, notes, amend), "weighting": "fixed"}


def workarounds(device: str) -> list[str]:
    on_cpu = "Lightning offers FSDP and DeepSpeed only on GPUs, so its checks for one are turned off"
    on_gpu = "ranks that share a GPU are each given to Lightning as a node of their own"
    return [
        *job_workarounds(device),
        "a batch's data follows from Lightning's count of batches, since it starts a loader anew when it resumes",
        on_cpu if device == "cpu" else on_gpu,
    ]


class CaseModule(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, job: "LightningJob") -> None:
        super().__init__()
        self.job = job
        self.trained = job.build_module()
        self.losses: list[float] = []

    def loss_of(self, batch_number: int) -> Any:
        batch = self.job.collate([batch_number * self.trainer.world_size + self.global_rank])
        return self.trained(**batch)["loss"]

    def training_step(self, samples: Any, batch_number: int) -> Any:
        loss = self.loss_of(batch_number)
        self.losses.append(loss.item())
        return loss

    def validation_step(self, samples: Any, batch_number: int) -> None:
        self.log("loss", self.loss_of(batch_number), sync_dist=True, batch_size=1)

    def configure_optimizers(self) -> Any:
        optimizer = self.job.model.optimizer()
        schedule = self.job.schedule_for(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self.job.set_up_scaling()
        self.job.note_start(self.trainer.model)  # type: ignore[arg-type]

    def on_train_batch_end(self, outputs: Any, samples: Any, batch_number: int) -> None:
        job = self.job
        if self.trainer.global_step == job.steps_done:
            return
        job.note_step(losses=self.losses, **job.scaling_report())
        self.losses = []
        self.trainer.should_stop = job.is_done()


class LightningJob(Job):
    def strategy(self) -> Any:
        plan = self.plan
        options = self.options
        if plan.strategy == "ddp":
            return strategies.DDPStrategy(find_unused_parameters=plan.may_leave_out_parameters)
        if plan.strategy == "deepspeed":
            from ..trainers.zero_strategy import trainer_config

            config, self.nvme_folder = trainer_config(plan, has_width=False)
            # Lightning takes these two from its own arguments.
            del config["gradient_accumulation_steps"], config["gradient_clipping"]
            # Lightning's own devices for the CPU have no numbers, and DeepSpeed wants one.
            devices = [torch.device(plan.device, number) for number in range(self.devices_of_node())]
            return strategies.DeepSpeedStrategy(config=config, parallel_devices=devices, logging_level=logging.ERROR)
        return strategies.FSDPStrategy(
            sharding_strategy=options.get("sharding_strategy", "FULL_SHARD"),
            auto_wrap_policy=self.wrapping_policy() if options.get("auto_wrap") else None,
            cpu_offload=options.get("cpu_offload", False),
            state_dict_type=options.get("state_dict", "full"),
            backward_prefetch=fsdp.BackwardPrefetch[options.get("backward_prefetch", "BACKWARD_PRE")],
            use_orig_params=options.get("use_orig_params", False),
            sync_module_states=options.get("sync_module_states", False),
        )

    def wrapping_policy(self) -> Any:
        return {type(block) for block in blocks(self.model) if block is not self.model.layers[0]}

    def precision(self) -> str:
        """Over DeepSpeed, Lightning's manual asks for the true precision, and the engine keeps the master weights."""
        is_mixed = self.mixed_dtype is not None and self.plan.strategy != "deepspeed"
        return f"{PRECISION_NAMES[self.mixed_dtype or self.plan.dtype]}-{'mixed' if is_mixed else 'true'}"

    def devices_of_node(self) -> int:
        on_host = int(os.environ["LOCAL_WORLD_SIZE"])
        return 1 if self.plan.device == "cuda" and torch.cuda.device_count() < on_host else on_host

    def set_up_scaling(self) -> None:
        if self.plan.strategy != "deepspeed" and not self.loads:
            set_up_scaler(getattr(self.trainer.precision_plugin, "scaler", None), self.plan)
        elif hasattr(self.trainer.optimizers[0], "loss_scaler"):
            self.trainer.optimizers[0].loss_scaler.raise_error_at_min_scale = False

    def scaling_report(self) -> dict[str, Any]:
        """Lightning does not say whether a step was skipped."""
        if self.plan.scaling is None:
            return {}
        if self.plan.strategy != "deepspeed":
            return {"skipped": None, "loss_scale": self.trainer.precision_plugin.scaler.get_scale()}
        from .zero import loss_scale_of

        return {"skipped": None, "loss_scale": loss_scale_of(self.wrapped)}

    def loader(self, samples: Any) -> Any:
        return DataLoader(samples, sampler=DistributedSampler(samples, shuffle=False))

    def train(self) -> None:
        plan = self.plan
        checkpoint = f"{self.folder}/last.ckpt"
        module = CaseModule(self)
        with on_any_device(plan.device):
            self.trainer: Any = lightning.Trainer(
                accelerator=plan.device,
                devices=self.devices_of_node(),
                num_nodes=plan.world // self.devices_of_node(),
                plugins=[TorchElasticEnvironment()],
                strategy=self.strategy(),
                precision=self.precision(),  # type: ignore[arg-type]
                accumulate_grad_batches=plan.accumulation,
                gradient_clip_val=plan.clip or None,
                max_steps=len(plan.steps),
                val_check_interval=min(plan.accumulation, self.epochs.batches),
                limit_val_batches=1 if self.options.get("evaluates") else 0,
                num_sanity_val_steps=1,
                callbacks=[saving_callback(self.folder, self.last_step)] if self.saves else [],
                enable_checkpointing=self.saves,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            loaders = self.loader(self.epochs.samples()), self.loader(self.evaluation_samples())
            self.trainer.fit(module, *loaders, ckpt_path=checkpoint if self.loads else None)
        if plan.strategy == "deepspeed":
            self.wrapped.destroy()  # type: ignore[operator]


def saving_callback(folder: str, step: int) -> Any:
    return lightning.callbacks.ModelCheckpoint(folder, "last", every_n_train_steps=step, enable_version_counter=False)


@contextlib.contextmanager
def on_any_device(device: str) -> Iterator[None]:
    """Lightning gives FSDP the number of a GPU, and on the CPU that needs the device itself."""
    start_fsdp = fsdp.FullyShardedDataParallel.__init__

    def start_fsdp_on_cpu(*arguments: Any, **settings: Any) -> None:
        settings["device_id"] = torch.device("cpu")
        start_fsdp(*arguments, **settings)

    with contextlib.ExitStack() as stand_ins:
        if device == "cpu":
            connector = "lightning.pytorch.trainer.connectors.accelerator_connector._AcceleratorConnector"
            stand_ins.enter_context(mock.patch(f"{connector}._check_strategy_and_fallback"))
            stand_ins.enter_context(mock.patch.object(strategies.deepspeed, "CUDAAccelerator", CPUAccelerator))
            stand_ins.enter_context(mock.patch.object(fsdp.FullyShardedDataParallel, "__init__", start_fsdp_on_cpu))
        yield


JOB = LightningJob

"""Accelerate, with the loop of its manual."""

import os
from typing import Any

import accelerate
import torch
from torch.utils.data import DataLoader

from ..meshes import whole
from ..trainers.jobs_of_case import job_workarounds
from ..trainers.on_accelerate import (
    CPU_WORKAROUND,
    STRATEGIES,
    AcceleratedJob,
    add_shared_options,
    config_for_deepspeed,
)
from ..trainers.strategies import prepare_run, strategy_specs  # noqa: F401

SUBJECT = {
    "name": "accelerate",
    "description": "Hugging Face's Accelerate, over DDP, both FSDPs and DeepSpeed",
    "package": "accelerate",
    "suites": ["model"],
    "reads_config": True,
    "default_model": "hf:llama",
    "backends": {"cuda": "cpu:gloo,cuda:nccl"},
}

MIXED_PRECISION = {None: "no", "float16": "fp16", "bfloat16": "bf16"}


def declare_trainer(settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    def amend(strategy: str, spec: dict[str, Any]) -> None:
        add_shared_options(strategy, spec)
        if strategy == "deepspeed":
            # The optimizer of a config has one rate.
            spec["lacks"].append(["groups", "own_optimizer"])

    return {"strategies": strategy_specs(STRATEGIES, settings, notes, amend), "weighting": "fixed"}


def workarounds(device: str) -> list[str]:
    return [
        *job_workarounds(device),
        "a prepared schedule steps once for each rank, as Accelerate's manual says, so the adapter stretches it",
        *([CPU_WORKAROUND] if device == "cpu" else []),
    ]


class AccelerateJob(AcceleratedJob):
    def make_accelerator(self) -> Any:
        plan = self.plan
        settings: dict[str, Any] = {}
        if plan.strategy == "deepspeed":
            settings["deepspeed_plugin"] = accelerate.DeepSpeedPlugin(
                hf_ds_config=config_for_deepspeed(self),
                gradient_accumulation_steps=plan.accumulation,
                gradient_clipping=plan.clip,
                zero3_init_flag=self.options.get("stage") == 3,
            )
        if plan.strategy_is_an_fsdp:
            keys = self.fsdp_settings()
            os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = str(keys["cpu_ram_efficient_loading"])
            keys["fsdp_version"] = keys.pop("version")
            settings["fsdp_plugin"] = accelerate.FullyShardedDataParallelPlugin(**keys)
        return accelerate.Accelerator(
            cpu=self.uses_cpu_mode(),
            mixed_precision=MIXED_PRECISION[self.mixed_dtype],
            gradient_accumulation_steps=plan.accumulation,
            kwargs_handlers=[
                accelerate.DistributedDataParallelKwargs(find_unused_parameters=plan.may_leave_out_parameters)
            ],
            **settings,
        )

    def optimizer_and_schedule(self, module: Any) -> tuple[Any, Any]:
        plan = self.plan
        if self.options.get("own_optimizer"):
            dummy = accelerate.utils.DummyOptim(module.parameters(), plan.learning_rates[0], plan.weight_decay)
            return dummy, accelerate.utils.DummyScheduler(dummy, lr_scheduler_callable=self.schedule_for)
        optimizer = self.model.optimizer()
        return optimizer, self.schedule_for(optimizer, plan.world)

    def train(self) -> None:
        with self.launched():
            self.accelerator = accelerator = self.make_accelerator()
            module = self.build_module()
            if self.plan.strategy == "fsdp":
                # FSDP replaces the parameters, so its manual has the optimizer made afterwards.
                module = accelerator.prepare(module)
            loader: Any = DataLoader(self.epochs.samples(), collate_fn=self.collate)  # type: ignore[arg-type]
            of_evaluation: Any = DataLoader(self.evaluation_samples(), collate_fn=self.collate)  # type: ignore[arg-type]
            module, self.optimizer, self.schedule, loader, self.evaluation_loader = accelerator.prepare(
                module, *self.optimizer_and_schedule(module), loader, of_evaluation
            )
            self.set_up_scaling(module)
            if self.loads:
                accelerator.load_state(self.folder)
            self.note_start(module)
            batches_done = self.steps_done % self.epochs.steps * self.plan.accumulation
            self.train_epoch(accelerator.skip_first_batches(loader, batches_done) if batches_done else loader)
            for _ in range(self.steps_done, self.last_step, self.epochs.steps):
                self.train_epoch(loader)
            if self.saves:
                accelerator.save_state(self.folder)
        accelerator.free_memory()

    def train_epoch(self, loader: Any) -> None:
        accelerator = self.accelerator
        losses = []
        for batch in loader:
            with accelerator.accumulate(self.wrapped):
                loss = self.wrapped(**batch)["loss"]
                losses.append(loss.item())
                accelerator.backward(loss)
                norm = None
                if accelerator.sync_gradients and self.plan.clip > 0:
                    norm = accelerator.clip_grad_norm_(self.wrapped.parameters(), self.plan.clip)
                self.optimizer.step()
                self.schedule.step()
                self.optimizer.zero_grad()
            if not accelerator.sync_gradients:
                continue
            norm = whole(norm) if self.options.get("read_norm") else None
            self.note_step(losses=losses, gradient_norm=norm, **self.scaling_report())
            losses = []
            if self.options.get("evaluates"):
                self.evaluate()
            if self.is_done():
                return

    def evaluate(self) -> None:
        self.wrapped.eval()
        with torch.no_grad():
            for batch in self.evaluation_loader:
                self.accelerator.gather_for_metrics(self.wrapped(**batch)["loss"].reshape(1))
        self.wrapped.train()


JOB = AccelerateJob

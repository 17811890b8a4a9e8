"""The Trainer of Transformers."""

import contextlib
import tempfile
from typing import Any
from unittest import mock

import torch
import transformers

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
    "name": "trainer",
    "description": "Hugging Face's Trainer, over DDP, both FSDPs and DeepSpeed",
    "package": "transformers",
    "suites": ["model"],
    "reads_config": True,
    "default_model": "hf:llama",
    "backends": {"cuda": "cpu:gloo,cuda:nccl"},
}


def declare_trainer(settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    def amend(strategy: str, spec: dict[str, Any]) -> None:
        add_shared_options(strategy, spec)
        # Trainer makes the optimizer, with one rate for all parameters.
        spec["lacks"].append(["groups"])

    return {"strategies": strategy_specs(STRATEGIES, settings, notes, amend), "weighting": "promised"}


def workarounds(device: str) -> list[str]:
    return [
        *job_workarounds(device),
        "a subclass gives Trainer the case's rate schedule, takes the data in order, and decays every parameter",
        *([CPU_WORKAROUND] if device == "cpu" else []),
    ]


def allowing_bfloat16(device: str) -> contextlib.AbstractContextManager[Any]:
    """Outside its own mode for the CPU, Trainer asks for a GPU that has it."""
    if device == "cpu":
        return mock.patch("transformers.training_args.is_torch_bf16_gpu_available", return_value=True)
    return contextlib.nullcontext()


class CaseTrainer(transformers.Trainer):  # type: ignore[misc]
    job: "TrainerJob"
    lr_scheduler: Any

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        return torch.utils.data.SequentialSampler(self.job.epochs.samples())

    def get_decay_parameter_names(self, model: Any) -> list[str]:
        return [name for name, _ in model.named_parameters()]

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None:
            self.lr_scheduler = self.job.schedule_for(optimizer or self.optimizer)
        return self.lr_scheduler


class Watcher(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, job: "TrainerJob") -> None:
        self.job = job

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.job.set_up_scaling(self.job.trainer.model_wrapped)
        self.job.note_start(self.job.trainer.model_wrapped)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.job.note_step(**self.job.scaling_report())
        if self.job.is_done():
            control.should_save = self.job.saves
            control.should_training_stop = True

    def on_log(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Releases before 5 round what they log."""
        logs, report = others["logs"], self.job.reports[-1]
        if "loss" in logs and not report.get("skipped") and not transformers.__version__.startswith("4."):
            report["loss"] = logs["loss"]
            report["gradient_norm"] = logs.get("grad_norm") if self.job.options.get("read_norm") else None


class TrainerJob(AcceleratedJob):
    def arguments(self, output_folder: str) -> Any:
        plan = self.plan
        settings: dict[str, Any] = {}
        if plan.strategy == "deepspeed":
            settings["deepspeed"] = config_for_deepspeed(self)
        if plan.strategy_is_an_fsdp:
            settings |= {"fsdp": True, "fsdp_config": self.fsdp_settings()}
        if plan.strategy == "ddp" and plan.may_leave_out_parameters:
            settings["ddp_find_unused_parameters"] = True
        if self.options.get("evaluates"):
            settings |= {"eval_strategy": "steps", "eval_steps": 1, "prediction_loss_only": True}
        return transformers.TrainingArguments(
            output_dir=output_folder,
            use_cpu=self.uses_cpu_mode(),
            max_steps=len(plan.steps),
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=plan.accumulation,
            learning_rate=plan.learning_rates[0],
            weight_decay=plan.weight_decay,
            adam_epsilon=plan.epsilon,
            max_grad_norm=plan.clip,
            bf16=self.mixed_dtype == "bfloat16",
            fp16=self.mixed_dtype == "float16",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            **settings,
        )

    def train(self) -> None:
        optimizer_class = getattr(torch.optim, self.plan.optimizer_class)
        with self.launched(), tempfile.TemporaryDirectory() as unused_folder:
            with allowing_bfloat16(self.plan.device):
                arguments = self.arguments(self.folder if self.plan.resumes else unused_folder)
            self.trainer = CaseTrainer(
                self.build_module(),
                arguments,
                data_collator=self.collate,
                train_dataset=self.epochs.samples(),
                eval_dataset=self.evaluation_samples(),
                callbacks=[Watcher(self)],
                optimizer_cls_and_kwargs=(
                    optimizer_class,
                    {"lr": self.plan.learning_rates[0], **self.plan.optimizer_settings},
                ),
            )
            self.trainer.job = self
            self.trainer.remove_callback(transformers.PrinterCallback)
            self.accelerator = self.trainer.accelerator
            self.trainer.train(resume_from_checkpoint=self.loads)
        if self.plan.strategy == "deepspeed":
            self.trainer.model_wrapped.destroy()


JOB = TrainerJob

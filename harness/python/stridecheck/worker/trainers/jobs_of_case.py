"""Runs a case as one job, or as one that saves and one that resumes."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torch.distributed.fsdp import FullyShardedDataParallel as FSDP

from ..leaks import undoing_zero_linear
from ..own_model import Build
from ..parallel.reused_groups import reusing_groups
from ..plan import Plan
from .job import Job


def job_workarounds(device: str) -> list[str]:
    return [
        "after each job the environment and the frameworks' global state are put back, as in a new process",
        "find_unused_parameters is on where some parameter may go unused, as DDP's manual requires",
        *(["FSDP's state dicts are not offloaded, since on the CPU that copies nothing"] if device == "cpu" else []),
    ]


def run_jobs(
    plan: Plan, build: Build, job_class: type[Job], folder: str, share_folder: Callable[[], None]
) -> list[dict[str, Any]]:
    """Returns this rank's reports. `share_folder` returns once every rank sees all that was saved."""

    def reports_of(first_step: int, last_step: int) -> list[dict[str, Any]]:
        with as_in_a_new_process(), without_moves_to_the_cpu(plan):
            job = job_class(plan, build, folder, first_step, last_step)
            job.train()
        if job.steps_done != last_step:
            raise RuntimeError(f"the trainer ended after step {job.steps_done}, and was to end after step {last_step}")
        return job.reports

    if plan.resume_after is None:
        return reports_of(0, len(plan.steps))
    before = reports_of(0, plan.resume_after)
    share_folder()
    return before + reports_of(plan.resume_after, len(plan.steps))


@contextlib.contextmanager
def as_in_a_new_process() -> Iterator[None]:
    """Accelerate keeps its strategy in variables and in singletons."""
    try:
        with mock.patch.dict(os.environ), reusing_groups(), undoing_zero_linear():
            yield
    finally:
        if state := sys.modules.get("accelerate.state"):
            state.AcceleratorState._reset_state(reset_partial_state=True)
            state.GradientState._reset_state()
        if integration := sys.modules.get("transformers.integrations.deepspeed"):
            integration.unset_hf_deepspeed_config()


def without_moves_to_the_cpu(plan: Plan) -> contextlib.AbstractContextManager[Any]:
    """For a state dict FSDP moves each tensor to the CPU and then frees or reuses it. On the CPU that is no copy."""
    set_type = FSDP.set_state_dict_type

    def set_type_without_moves(*arguments: Any, **keywords: Any) -> Any:
        configs = [each for each in (*arguments, *keywords.values()) if hasattr(each, "offload_to_cpu")]
        for config in configs:
            config.offload_to_cpu = False
        return set_type(*arguments, **keywords)

    if plan.device == "cpu" and plan.strategy == "fsdp":
        return mock.patch.object(FSDP, "set_state_dict_type", set_type_without_moves)
    return contextlib.nullcontext()

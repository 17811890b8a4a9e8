"""The reference of a program: as many of its steps as one device takes."""

import dataclasses
import warnings
from typing import Any

import torch

from ..observation import DTYPES, Observation
from ..operators.one_device import OneDevice
from ..operators.program import phases_of_prefix
from ..plan import ProgramPlan
from .noise import Noise


class NoisyDevice(OneDevice):
    def __init__(self, plan: ProgramPlan, noise: Noise) -> None:
        super().__init__(plan)
        self.noise = noise

    def input(self, placed: dict[str, Any]) -> torch.Tensor:
        return self.noise.add("inputs", super().input(placed))

    def output_gradient(self, result: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        return self.noise.add("inputs", super().output_gradient(result, gradient))

    def after_rounding(self, result: torch.Tensor) -> None:
        self.noise.add("results", result)

    def whole(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in DTYPES or tensor.is_sparse:
            raise TypeError(f"a result of {tensor.dtype} and {tensor.layout} cannot be compared")
        return super().whole(tensor)


def run_program_on_one_device(plan: ProgramPlan, noise_settings: dict[str, Any] | None) -> Observation:
    """A GPU gets only the steps that the CPU takes, because it rejects a bad index by ending the process."""
    on_cpu = run_steps(dataclasses.replace(plan, device="cpu"), Noise(noise_settings))
    if plan.device == "cpu":
        return on_cpu
    run = run_steps(dataclasses.replace(plan, steps=plan.steps[: on_cpu.notes["steps"]]), Noise(noise_settings))
    run.notes = on_cpu.notes | run.notes
    return run


def run_steps(plan: ProgramPlan, noise: Noise) -> Observation:
    """Its notes say how many steps ran, which of them also went backward, and why the next was rejected."""
    # PyTorch only warns of an `out` of the wrong shape, and means to reject it.
    warnings.filterwarnings("error", "An output with one or more elements was resized")
    device = NoisyDevice(plan, noise)
    run = Observation(notes={"steps": 0, "went_backward": []})
    for length in range(len(plan.steps) + 1):
        seen: dict[str, torch.Tensor] = {}
        notes: dict[str, Any] = {}
        try:
            went_backward = "backward" in list(phases_of_prefix(plan, length, device, seen, notes))
        except Exception as error:
            went_backward = False
            # Some operators have no gradient, and their results can still be compared.
            if "is_going_backward" not in notes:
                run.notes["rejection"] = f"{plan.steps[length - 1]['operator']} raised {type(error).__name__}"
                break
        run.tensors |= seen
        run.notes["steps"] = length
        if length > 0:
            run.notes["went_backward"].append(went_backward)
    return run

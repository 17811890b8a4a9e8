"""Traces an engine or a trainer on one rank."""

from typing import Any

import torch.distributed as dist
from torch import nn

from ..observation import Observation
from ..record import Recorder
from .labels import label_training_model, label_transformer
from .optimizer_watch import OptimizerWatch
from .sources import line_of_definition
from .tracer import Tracer

REDUCTIONS = ("all_reduce", "reduce_scatter", "reduce_scatter_tensor", "reduce")


class RankTrace:
    def __init__(self, settings: dict[str, Any], is_of_trainer: bool) -> None:
        # A trainer may have the model divide its loss by another count, and be right.
        self.tracer = Tracer(settings, skips_scalars=is_of_trainer)
        self.optimizer = OptimizerWatch(takes_gradients=not settings.get("ignores_optimizer"))
        self.steps_done = 0
        self.step_defined_at = ""

    def follow(self, model: Any) -> None:
        if not hasattr(model, "places"):
            label_transformer(model)
            return
        label_training_model(model)
        self.optimizer.follow(model)
        # A rank that joins at a checkpoint has missed the steps before it.
        if dist.get_rank() >= model.plan.worlds[0]:
            self.steps_done = model.plan.resume_after

    def traced_engine(self, engine_class: Any) -> Any:
        trace = self
        self.step_defined_at = line_of_definition(engine_class.step)

        class Traced(engine_class):  # type: ignore[misc]
            def __init__(self, model: Any, plan: Any, group: Any) -> None:
                trace.follow(model)
                super().__init__(model, plan, group)

            def step(self, data: Any) -> dict[str, Any]:
                trace.steps_done += 1
                trace.tracer.begin(trace.steps_done)
                with trace.tracer.watching(), trace.optimizer.watching():
                    report = super().step(data) or {}
                return trace.optimizer.take_report() | report

        return Traced

    def traced_job(self, job_class: Any) -> Any:
        trace = self
        self.step_defined_at = line_of_definition(job_class.train)

        class Traced(job_class):  # type: ignore[misc]
            def build_module(self) -> nn.Module:
                module: nn.Module = super().build_module()
                trace.follow(self.model)
                return module

            def train(self) -> None:
                trace.tracer.begin(self.steps_done + 1)
                with trace.tracer.watching(), trace.optimizer.watching():
                    super().train()

            def note_step(self, **numbers: Any) -> None:
                super().note_step(**trace.optimizer.take_report(), **numbers)
                trace.tracer.begin(self.steps_done + 1)

        return Traced

    def add_to(self, observation: Observation, recorder: Recorder) -> Observation:
        """The largest reduction is taken to be that of the gradients."""
        calls = recorder.record(with_places=True).get("calls", [])
        reductions = [call for call in calls if call.get("operation") in REDUCTIONS]
        reduced_at = max(reductions, key=lambda call: call["elements"])["place"] if reductions else ""
        sources = {
            "reduction": reduced_at or self.step_defined_at,
            "update": self.optimizer.stepped_at or self.step_defined_at,
            "reduction or update": self.step_defined_at,
        }
        self.tracer.add_to(observation, sources)
        observation.notes["trace"]["has_unusual_optimizer"] = self.optimizer.has_seen_unusual_optimizer
        return observation

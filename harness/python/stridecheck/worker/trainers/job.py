"""One run of a training script, from building the model to its last step."""

import abc
import copy
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.optim.lr_scheduler import LambdaLR

from ..model import widen
from ..own_model import Build, OwnModel, cast, own_state
from ..plan import Plan
from ..subjects.fsdp import holders_of_places
from ..subjects.layer_options import compile_layers
from ..subjects.shards import joined_by_rows, shard_of
from .epochs import Epochs
from .trained_module import SEED_KEY, SeedHooks, WithLoss


def with_autocast(plan: Plan, dtype: str | None) -> Plan:
    changed = copy.copy(plan)
    changed.autocast_dtype = dtype
    return changed


class Job(abc.ABC):
    """It trains the steps from `first_step` up to `last_step`.

    A job that does not start at the case's first step loads a checkpoint from the folder, and one that does not end at
    its last saves one there.
    """

    def __init__(self, plan: Plan, build: Build, folder: str, first_step: int, last_step: int) -> None:
        # Autocast is the trainer's affair, so the model must not enter it too.
        self.model = OwnModel(with_autocast(plan, None), build, 0)
        self.plan = with_autocast(self.model.plan, plan.autocast_dtype)
        self.options = plan.options
        self.folder = folder
        self.steps_done = first_step
        self.last_step = last_step
        self.loads = first_step > 0
        self.saves = last_step < len(plan.steps)
        self.epochs = Epochs(plan)
        self.is_of_hugging_face = self.model.computes_its_own_loss()
        # The dtype that the trainer is asked to mix with float32, if any.
        self.mixed_dtype = plan.autocast_dtype or (plan.dtype if plan.keeps_masters else None)
        # It keeps the folder of DeepSpeed's NVMe offload alive.
        self.nvme_folder: Any = None
        self.reports: list[dict[str, Any]] = []

    @abc.abstractmethod
    def train(self) -> None:
        """It calls `note_start` once the engine has the model, and `note_step` after each step."""

    def build_module(self) -> nn.Module:
        """Call it once the trainer has its settings, as a script does."""
        if self.loads:
            self.spoil_trained_weights()
        if self.plan.options.get("from_pretrained") and self.is_of_hugging_face:
            # It is imported here because Accelerate and Lightning can do without Transformers.
            from .pretrained import loaded_again

            self.model.layers[0] = cast(loaded_again(self.model.layers[0]), self.model.plan)
        if self.plan.strategy_is_an_fsdp and self.plan.keeps_masters:
            widen(self.model)
        if self.plan.options.get("compile"):
            compile_layers(self.model, self.options["compile"])
        self.holders = holders_of_places(self.model)
        if self.is_of_hugging_face:
            SeedHooks(self.model)
        module = self.model.layers[0] if self.is_of_hugging_face else WithLoss(self.model)
        self.names = [name for name, _ in module.named_parameters()]
        return module

    def spoil_trained_weights(self) -> None:
        """A load that does nothing then shows. Frozen weights stay, since a checkpoint of LoRA leaves them out."""
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.detach().neg_()

    def collate(self, samples: list[int]) -> dict[str, Any]:
        seed = self.epochs.seed_of(samples[0], self.steps_done)
        return {SEED_KEY: seed} | (self.model.data(seed) if self.is_of_hugging_face else {})

    def evaluation_samples(self) -> list[int]:
        return self.epochs.samples()[: self.plan.world]

    def schedule_for(self, optimizer: Any, steps_per_update: int = 1) -> Any:
        """A schedule that is stepped too often keeps the last factor, and so gives a mismatch and no error."""
        factors = self.plan.rate_factors
        return LambdaLR(optimizer, lambda steps: factors[min(steps // steps_per_update, len(factors) - 1)])

    def is_done(self) -> bool:
        return self.steps_done >= self.last_step

    def note_start(self, wrapped: nn.Module) -> None:
        """`wrapped` is the module as the engine has wrapped it."""
        self.wrapped = wrapped
        if not self.loads:
            self.reports.append({"weights": self.weights(), **own_state(self.model, is_start=True)})

    def note_step(self, **numbers: Any) -> None:
        self.steps_done += 1
        self.reports.append({"weights": self.weights(), **own_state(self.model, is_start=False), **numbers})

    def places(self) -> list[Any]:
        return [getattr(holder, name) for holder, name in self.holders]

    def weights(self) -> list[torch.Tensor]:
        if self.plan.strategy == "deepspeed" and self.options.get("stage") == 3:
            from ..subjects.zero import whole_weights

            return whole_weights(self.places())
        if self.plan.strategy == "fsdp":
            with FSDP.summon_full_params(self.wrapped, writeback=False):
                return self.in_the_cases_dtype(self.places())
        if self.plan.strategy == "fsdp2":
            self.reshard()
            return joined_by_rows(self.in_the_cases_dtype(list(map(shard_of, self.places()))), dist.group.WORLD)
        return [parameter.detach().clone() for parameter in self.places()]

    def reshard(self) -> None:
        """A forward pass by itself leaves FSDP2's root gathered, and its manual has the user shard it again."""
        for module in self.wrapped.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def in_the_cases_dtype(self, weights: list[torch.Tensor]) -> list[torch.Tensor]:
        return [weight.detach().to(getattr(torch, self.plan.dtype), copy=True) for weight in weights]

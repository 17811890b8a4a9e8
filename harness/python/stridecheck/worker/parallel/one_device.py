"""A case in plain PyTorch on one device. Exported scripts compare with it, and it checks the driver's reference."""

from typing import Any

import torch

from ..plan import TransformerPlan
from .model import Stack, make_transformer
from .steps import token_batch


def losses_of_step(plan: TransformerPlan, model: Stack, step: dict[str, Any]) -> dict[str, Any]:
    """It takes each share's micro-batches in turn, and leaves the step's gradients in the model."""
    seen: dict[str, Any] = {"mean loss": 0.0}
    model.zero_grad()
    model.train(not step["forward_only"])
    for share, batches in enumerate(step["shares"]):
        seen[f"losses of share {share}"] = losses = []
        for batch in (token_batch(plan, members) for members in batches):
            loss = model.loss(model(*batch.inputs), batch.labels)
            weighted = loss * batch.weight / len(step["shares"])
            weighted.backward()
            losses.append(loss.item())
            seen["mean loss"] += weighted.item()
    return seen


def train_on_one_device(plan: TransformerPlan, model: Stack | None = None) -> dict[str, torch.Tensor]:
    """It computes in float32, whatever the case's dtype."""
    model = model or make_transformer(plan)
    optimizer = model.optimizer(model.parameters())
    weights = model.named_weights()
    named = {f"step 0 weight {name}": weight.detach().clone() for name, weight in weights.items()}
    for number, step in enumerate((step for phase in plan.phases for step in phase["steps"]), 1):
        seen = losses_of_step(plan, model, step)
        seen |= {"skipped": float(bool(step["overflow"])), "loss scale": float(step["scale_after"])}
        if not step["forward_only"] and not step["overflow"]:
            seen |= {f"gradient {name}": each.grad.clone() for name, each in weights.items() if each.grad is not None}
            seen["gradient norm"] = torch.nn.utils.clip_grad_norm_(model.parameters(), plan.clip or float("inf"))
            optimizer.step()
        seen |= {f"weight {name}": weight.detach().clone() for name, weight in weights.items()}
        named |= {f"step {number} {what}": torch.as_tensor(value) for what, value in seen.items()}
    return named

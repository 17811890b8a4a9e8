"""Runs a sharded embedding through a case."""

from typing import Any

import torch

from .plan import EmbeddingPlan


def make_ids(plan: EmbeddingPlan) -> torch.Tensor:
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(plan.shape, plan.strides, strict=True))
    storage = torch.zeros(plan.offset + span, dtype=getattr(torch, plan.id_dtype), device=plan.device)
    return storage.as_strided(plan.shape, plan.strides, plan.offset).copy_(torch.tensor(plan.ids).view(plan.shape))


def run_embedding(plan: EmbeddingPlan, embedding_class: Any) -> dict[str, torch.Tensor]:
    table = torch.tensor(plan.table, dtype=getattr(torch, plan.dtype), device=plan.device)
    rows = table.new_tensor(plan.rows_for_ids).view(*plan.shape, table.shape[1])
    ids = make_ids(plan)
    embedding = embedding_class(table, plan)
    if plan.resized_rows is not None:
        embedding.resize(plan.resized_rows)
    if plan.cross_entropy:
        results = embedding.cross_entropy(rows, ids, plan.smoothing)
        return dict(zip(("cross entropy", "hidden gradient", "table gradient"), results, strict=True))
    return {"output": embedding.lookup(ids), "table gradient": embedding.gradient(ids, rows).to_dense()}


class WholeEmbedding:
    """The table on one device."""

    def __init__(self, table: torch.Tensor, plan: EmbeddingPlan) -> None:
        self.table = table.requires_grad_()
        self.plan = plan

    def resize(self, rows: int) -> None:
        self.table = torch.nn.functional.pad(self.table, (0, 0, 0, rows - len(self.table)))

    def lookup(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(ids, self.table, self.plan.padding_idx)

    def gradient(self, ids: torch.Tensor, output_gradient: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(self.lookup(ids), self.table, output_gradient)[0]

    def cross_entropy(self, hidden: torch.Tensor, labels: torch.Tensor, smoothing: float) -> tuple[torch.Tensor, ...]:
        logits = hidden.requires_grad_() @ self.table.t()
        loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        return loss, *torch.autograd.grad(loss, (hidden, self.table))

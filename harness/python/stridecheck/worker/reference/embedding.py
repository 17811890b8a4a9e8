"""A lookup in a whole table, or a cross entropy over it, in float64."""

import torch

from ..observation import Observation
from ..plan import EmbeddingPlan

NO_PADDING_ROW = -1


def embed_on_one_device(plan: EmbeddingPlan) -> Observation:
    table = torch.tensor(plan.table, dtype=torch.float64, device=plan.device)
    if plan.resized_rows is not None:
        table = torch.nn.functional.pad(table, (0, 0, 0, plan.resized_rows - len(table)))
    table.requires_grad_()
    ids = torch.tensor(plan.ids, dtype=torch.int64, device=plan.device).view(plan.shape)
    rows_for_ids = table.new_tensor(plan.rows_for_ids).view(*plan.shape, table.shape[1])
    if plan.cross_entropy:
        return cross_entropy(plan, table, labels=ids, hidden=rows_for_ids)
    return look_up(plan, table, ids, output_gradient=rows_for_ids)


def look_up(plan: EmbeddingPlan, table: torch.Tensor, ids: torch.Tensor, output_gradient: torch.Tensor) -> Observation:
    padding_row = NO_PADDING_ROW if plan.padding_idx is None else plan.padding_idx
    output = torch.embedding(table, ids, padding_row)
    # The gradient goes in through a product, because passing it to autograd imports SymPy, which is slow.
    (table_gradient,) = torch.autograd.grad((output * output_gradient).sum(), table)
    dtype = getattr(torch, plan.dtype)
    return Observation({"output": output.detach().to(dtype), "table gradient": table_gradient.to(dtype)})


def cross_entropy(plan: EmbeddingPlan, table: torch.Tensor, labels: torch.Tensor, hidden: torch.Tensor) -> Observation:
    hidden.requires_grad_()
    loss = torch.nn.functional.cross_entropy(hidden @ table.t(), labels, label_smoothing=plan.smoothing)
    hidden_gradient, table_gradient = torch.autograd.grad(loss, (hidden, table))
    return Observation(
        {"cross entropy": loss.detach(), "hidden gradient": hidden_gradient, "table gradient": table_gradient}
    )

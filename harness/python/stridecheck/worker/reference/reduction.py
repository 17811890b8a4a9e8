"""A reduction over ranks, on one device. `terms` always has one row for each rank."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..observation import Observation
from .precision import real_view

Combine = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

COMBINERS: dict[str, Combine] = {
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


def reduce_on_one_device(request: dict[str, Any], attached: memoryview) -> Observation:
    terms = read_terms(request, attached)
    reduce_op = request["reduce_op"]
    if not (terms.is_floating_point() or terms.is_complex()):
        value = reduce_integers(terms.to(torch.int64), reduce_op)
        return Observation({"value": value.to(terms.dtype)})

    parts = real_view(terms)
    wide_parts = parts.to(torch.float64)
    value = reduce_reals(wide_parts, reduce_op, request["factor"])
    if request["rounds"]:
        value = value.to(parts.dtype)
    if terms.is_complex():
        value = torch.view_as_complex(value.contiguous())
    tensors = {"value": value}
    if reduce_op in ("min", "max"):
        tensors["alternative"] = extremum_without_nans(wide_parts, COMBINERS[reduce_op])
    return Observation(tensors)


def read_terms(request: dict[str, Any], attached: memoryview) -> torch.Tensor:
    dtype = getattr(torch, request["dtype"])
    shape = (request["ranks"], request["count"])
    if request["count"] == 0:
        return torch.empty(shape, dtype=dtype, device=request["device"])
    # The bytes are copied, because a tensor needs memory that is aligned and writable.
    flat = torch.frombuffer(bytearray(attached), dtype=dtype)
    return flat.view(shape).to(request["device"])


def reduce_integers(terms: torch.Tensor, reduce_op: str) -> torch.Tensor:
    """The terms are in int64, which wraps as every narrower type does."""
    if reduce_op == "sum":
        return terms.sum(0)
    if reduce_op == "avg":
        return terms.sum(0).div(len(terms), rounding_mode="trunc")
    return functools.reduce(COMBINERS[reduce_op], terms.unbind())


def reduce_reals(terms: torch.Tensor, reduce_op: str, factor: float) -> torch.Tensor:
    if reduce_op in ("min", "max"):
        return functools.reduce(COMBINERS[reduce_op], terms.unbind())
    if reduce_op == "product":
        return terms.prod(0)
    scale = 1 / len(terms) if reduce_op == "avg" else float(factor)
    return terms.sum(0) * scale


def extremum_without_nans(terms: torch.Tensor, extremum: Combine) -> torch.Tensor:
    """IEEE 754 has two minimums: one returns a NaN that it meets, and this one skips it.

    It does not use fmin and fmax, because they skip a signalling NaN in vectorised code only.
    """
    so_far = terms[0]
    for term in terms[1:]:
        unless_term_is_nan = torch.where(term.isnan(), so_far, extremum(so_far, term))
        so_far = torch.where(so_far.isnan(), term, unless_term_is_nan)
    return so_far

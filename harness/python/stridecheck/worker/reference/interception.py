"""Changes how PyTorch computes while a generated model runs, so that no layer kind needs code in the reference.

The functions are replaced for the whole process, which is safe because it runs nothing else. A TorchFunctionMode
would not do, because it is suspended inside multi_head_attention_forward, where the softmax is.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

# It takes the scores and the values of an attention, and gives the output.
Mix = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@contextmanager
def replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def float64_kept() -> AbstractContextManager[None]:
    """A model calls `float()` to widen 16-bit logits, and that must not narrow float64 ones."""
    to_float32 = torch.Tensor.float

    def at_least_float32(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
        return tensor if tensor.dtype == torch.float64 else to_float32(tensor, **options)

    return replaced(torch.Tensor, "float", at_least_float32)


def weighted_by_softmax(scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return scores.softmax(-1) @ values


def attention_by_formula(mix: Mix = weighted_by_softmax) -> AbstractContextManager[None]:
    """Attention becomes two products and a softmax, because a fused kernel hides its softmax and rounds its own way."""
    return replaced(torch.nn.functional, "scaled_dot_product_attention", functools.partial(attend, mix=mix))


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    mix: Mix = weighted_by_softmax,
) -> torch.Tensor:
    if dropout_p != 0:
        raise ValueError("a generated layer must not use dropout, because its masks would differ between devices")
    products = query @ key.transpose(-2, -1)
    scores = products / math.sqrt(query.shape[-1]) if scale is None else products * scale
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    return mix(scores, value)


@contextmanager
def with_rounded_terms(rounded: Callable[..., torch.Tensor]) -> Iterator[None]:
    """Where two terms or their gradients nearly cancel, each is rounded by itself.

    They are rounded in the order of the C++ reference, so that both draw the same signs.
    """

    def terms_of_softmax(scores: torch.Tensor, dim: int) -> tuple[torch.Tensor, torch.Tensor]:
        powers = (scores - scores.detach().amax(dim, keepdim=True)).exp()
        denominator = rounded(powers.sum(dim, keepdim=True))
        return rounded(powers), denominator

    def softmax(scores: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        # The dtype is ignored, because a run that rounds these terms stays in float64.
        powers, denominator = terms_of_softmax(scores, dim)
        return powers / denominator

    def mix_as_fused(scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        # A fused kernel's backward pass gets the softmax's two terms from two sums over a row of values. Their
        # roundings grow with those values, however small the sums are.
        powers, denominator = terms_of_softmax(scores, -1)
        mixed = rounded(powers @ values) / denominator
        # It gets a row's probabilities again from the logarithm of their denominator, which it has kept in float32.
        # The absolute error of that logarithm is a relative error of the row's whole gradient.
        logarithm = scores.detach().logsumexp(-1, keepdim=True)
        error = rounded(logarithm, torch.float32) - logarithm
        return mixed + (mixed - mixed.detach()) * error

    def layer_norm(x: torch.Tensor, shape: Any, weight: torch.Tensor, bias: torch.Tensor, eps: float) -> torch.Tensor:
        mean = rounded(x.mean(-1, keepdim=True))
        centred = rounded(x) - mean
        return centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * weight + bias

    def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        of_all = rounded(logits.logsumexp(1), torch.float32)
        of_label = rounded(logits.gather(1, labels[:, None])[:, 0], torch.float32)
        return (of_all - of_label).mean()

    # torch.nn.functional.softmax calls the tensor's method, so it is covered too.
    with (
        replaced(torch.Tensor, "softmax", softmax),
        replaced(torch, "softmax", softmax),
        attention_by_formula(mix_as_fused),
        replaced(torch.nn.functional, "layer_norm", layer_norm),
        replaced(torch.nn.functional, "cross_entropy", cross_entropy),
    ):
        yield

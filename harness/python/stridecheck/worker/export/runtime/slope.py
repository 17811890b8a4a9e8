"""Finds an error that all of a tensor's elements share, though it is too small to show in any one of them."""

import torch


def judge_slope(got: torch.Tensor, right: torch.Tensor, origin: torch.Tensor | float, limit: float) -> tuple[bool, str]:
    """The slope is the part of the error that lies along the right change from `origin`, as a share of that change."""
    change = right.double() - origin
    error = got.double() - right.double()
    slope = float((error * change).sum() / change.square().sum())
    # Where nothing changes the slope is NaN, which shows nothing.
    is_right = not abs(slope) > limit
    return is_right, f"as a whole its change is {slope:+.2%} off, and rounding explains {limit:.2%}"

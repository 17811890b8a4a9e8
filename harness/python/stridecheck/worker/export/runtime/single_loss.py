"""An engine may report one number as a step's loss, and trainers differ in what that number is."""


def loss_summaries(losses: list[float], accumulation: int) -> list[float]:
    """A single loss may be the mean, the sum or the last of a rank's, each as it is or divided by the accumulation."""
    summaries = [sum(losses) / len(losses), sum(losses), losses[-1]]
    return summaries + [summary / accumulation for summary in summaries]


def nearest_right_loss(got: float, losses_by_share: list[list[float]], share: int, accumulation: int) -> float:
    """It is a summary of the rank's own share, or the mean of one summary over all shares."""
    by_share = [loss_summaries(losses, accumulation) for losses in losses_by_share]
    means = [sum(summaries) / len(summaries) for summaries in zip(*by_share, strict=True)]
    right_losses: list[float] = by_share[share] + means
    return min(right_losses, key=lambda right: abs(right - got))

"""What engines leave behind in a rank. A real job builds one engine, and a rank here builds thousands."""

import contextlib
import resource
from collections.abc import Iterator

import torch

MOST_LEAKED_BYTES = 1 << 30
LEAK_WORKAROUND = "a rank is replaced once it has grown by 1 GiB, because frameworks keep parts of every engine"


class LeakWatch:
    def __init__(self) -> None:
        self.bytes_after_first_case: int | None = None

    def has_leaked_much(self) -> bool:
        """It is called after each case. What the first one takes is mostly code and caches, and does not count."""
        used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if torch.cuda.is_initialized():
            used += torch.cuda.memory_allocated()
        if self.bytes_after_first_case is None:
            self.bytes_after_first_case = used
        return used - self.bytes_after_first_case > MOST_LEAKED_BYTES


@contextlib.contextmanager
def undoing_zero_linear() -> Iterator[None]:
    """ZeRO 3 replaces PyTorch's linear function for good, which hides faults of the engines that come after it."""
    linear = torch.nn.functional.linear
    try:
        yield
    finally:
        if str(torch.nn.functional.linear.__module__).startswith("deepspeed."):
            torch.nn.functional.linear = linear

"""The settings of PyTorch under which every rank runs, in the worker and in an exported script."""

import torch


def configure_torch(device: str) -> None:
    # This is the switch of torch.use_deterministic_algorithms, without the seconds that it spends on imports.
    torch.set_deterministic_debug_mode("warn")
    if device == "cuda":
        torch.backends.cudnn.enabled = False  # type: ignore[assignment]


def torch_workarounds(device: str) -> list[str]:
    """What `configure_torch` changes, for the report."""
    workarounds = ["fresh memory holds NaN (torch.use_deterministic_algorithms), so that reading it shows"]
    if device == "cuda":
        workarounds.append("cuDNN is off, since its convolutions are not exact on integers")
        workarounds.append("generated models do without memory-efficient attention, which is coarser than float32")
    return workarounds

"""Makes a forked rank a member of its process group."""

import os
from typing import Any

import torch
import torch.distributed as dist

from .torch_settings import configure_torch


def join_group(seat: dict[str, Any], device: str, backend: str, store: dist.Store) -> None:
    """`seat` is the rank's place as the driver assigned it. Its `gpu` is -1 on the CPU."""
    rank, world, gpu = seat["rank"], seat["world"], seat["gpu"]
    torch.set_num_threads(1)
    configure_torch(device)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(world), LOCAL_RANK=str(rank if gpu < 0 else gpu))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if gpu >= 0:
        torch.cuda.set_device(gpu)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world)
    warm_up(device)


def warm_up(device: str) -> None:
    """NCCL connects at the first collective and cuBLAS loads at the first product. No case should pay for either."""
    matrix = torch.ones(2, 2, device=device)
    dist.all_reduce(matrix)
    (matrix @ matrix).cpu()


def lasting_cuda_error() -> str:
    """After a device-side assert or an illegal access every CUDA call fails. Returns that error's text, or ""."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""

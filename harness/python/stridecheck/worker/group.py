"""Makes a forked rank a member of its process group."""

import ctypes
import os
from typing import Any

import torch
import torch.distributed as dist

from .torch_settings import configure_torch

# It is NCCL's code for invalid usage.
NO_NCCL_GROUP_IS_OPEN = 5


def join_group(seat: dict[str, Any], device: str, backend: str, store: dist.Store) -> None:
    """`seat` is the rank's place as the driver assigned it. Its `gpu` is -1 on the CPU."""
    rank, world, gpu = seat["rank"], seat["world"], seat["gpu"]
    torch.set_num_threads(1)
    configure_torch(device)
    os.environ.update(launcher_variables(seat))
    # The group does not meet there, but Accelerate fails without an address. On several hosts a launcher has set one.
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if gpu >= 0:
        torch.cuda.set_device(gpu)
    dist.init_process_group(backend, store=store, rank=rank, world_size=world)
    warm_up(device)


def launcher_variables(seat: dict[str, Any]) -> dict[str, str]:
    """What torchrun would tell the rank. Frameworks read their place from these, and not from the group."""
    rank, hosts = seat["rank"], seat["hosts"]
    own_host = hosts[rank]
    distinct_hosts = sorted(set(hosts))
    numbers = {
        "RANK": rank,
        "WORLD_SIZE": seat["world"],
        # Frameworks take the local rank for the number of the GPU.
        "LOCAL_RANK": seat["gpu"] if seat["gpu"] >= 0 else hosts[:rank].count(own_host),
        "LOCAL_WORLD_SIZE": hosts.count(own_host),
        "GROUP_RANK": distinct_hosts.index(own_host),
        "GROUP_WORLD_SIZE": len(distinct_hosts),
    }
    return {name: str(number) for name, number in numbers.items()}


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


def tell_of_open_nccl_group() -> None:
    """PyTorch can throw between ncclGroupStart and ncclGroupEnd, and NCCL then only queues each later call.

    The driver replaces a rank that prints this line.
    """
    if not torch.cuda.is_initialized():
        return
    try:
        nccl = ctypes.CDLL("libnccl.so.2", mode=os.RTLD_NOLOAD)
    except OSError:
        return
    if nccl.ncclGroupEnd() != NO_NCCL_GROUP_IS_OPEN:
        print("stridecheck: the error has left a group of NCCL calls open", flush=True)

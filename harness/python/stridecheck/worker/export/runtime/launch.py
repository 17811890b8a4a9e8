"""Starts a script's ranks, and turns what they find into its exit status."""

import faulthandler
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from ...plan import Script
from ...torch_settings import configure_torch


def choose_gpu(rank: int, processes: int) -> None:
    gpu = rank % torch.cuda.device_count()
    os.environ["LOCAL_RANK"] = str(gpu)
    if torch.cuda.device_count() < processes:
        # NCCL lets ranks share a GPU only if it takes them to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(gpu)


def run_rank(rank: int, plan: Any, script: Script, check: Callable[[str], bool], folder: str, passed: Any) -> None:
    faulthandler.dump_traceback_later(script.seconds, exit=True)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(WORLD_SIZE=str(script.processes), LOCAL_WORLD_SIZE=str(script.processes))
    if plan.device == "cuda":
        choose_gpu(rank, script.processes)
    configure_torch(plan.device)
    torch.set_printoptions(precision=9 if script.tolerances else 4)
    dist.init_process_group(script.backend, f"file://{folder}/store", rank=rank, world_size=script.processes)
    passed[rank] = check(folder)
    dist.barrier()
    os._exit(0)  # Any other status would end the ranks that have yet to print.


def launch(plan: Any, script: Script, check: Callable[[str], bool]) -> None:
    """Exits 1 if a rank is wrong, raises, dies or hangs. If one device rejects the input, a rank must raise."""
    method = "fork" if plan.device == "cpu" else "spawn"
    passed = torch.zeros(script.processes, dtype=torch.bool).share_memory_()
    with tempfile.TemporaryDirectory() as folder:
        try:
            mp.start_processes(run_rank, (plan, script, check, folder, passed), script.processes, start_method=method)
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as failure:
            print(failure)
            sys.exit(0 if script.rejection and isinstance(failure, mp.ProcessRaisedException) else 1)
    if script.rejection:
        sys.exit("WRONG: got no error, expected one: " + script.rejection)
    if not passed.all():
        sys.exit(f"FAILED: not every rank finished its check and was right: {passed.tolist()}")

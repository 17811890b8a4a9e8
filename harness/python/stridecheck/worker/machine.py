"""The `machine` command: which PyTorch this Python has, and which GPUs it can use.

PyTorch takes seconds to import, so it is imported only when there may be a GPU.
"""

import ctypes
import importlib.util
import os
import runpy
import shlex
import sys
from pathlib import Path
from typing import Any

NO_GPU_IN_SIGHT = "CUDA sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"


def inspect_machine() -> dict[str, Any]:
    build = read_torch_build()
    machine = {
        "torch": build.get("__version__", "").partition("+")[0],
        "nccl": "",
        "gpus": [],
        "why_no_gpu": why_there_is_no_gpu(build),
    }
    if not machine["why_no_gpu"]:
        machine.update(ask_torch())
    return machine


def read_torch_build() -> dict[str, Any]:
    """The variables of torch/version.py. It is empty if PyTorch is not installed."""
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        return {}
    file = Path(package.origin).with_name("version.py")
    return runpy.run_path(str(file)) if file.is_file() else {}


def why_there_is_no_gpu(build: dict[str, Any]) -> str:
    """Returns "" if only PyTorch can tell."""
    if not build:
        command = shlex.join([sys.executable, "-m", "pip", "install", "torch"])
        return f"{sys.executable} has no PyTorch; install it with `{command}`"
    if not build.get("cuda"):
        return f"the PyTorch of {sys.executable} has no CUDA support; install a CUDA build of it"
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return "CUDA_VISIBLE_DEVICES is empty, which hides every GPU; unset it"
    if not has_nvidia_driver():
        return "this machine has no NVIDIA driver (libcuda.so.1); install one, or start the container with its GPUs"
    return ""


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def ask_torch() -> dict[str, Any]:
    try:
        import torch

        if not torch.distributed.is_nccl_available():
            return {"why_no_gpu": f"the PyTorch of {sys.executable} has no NCCL; install a build that has"}
        nccl = ".".join(map(str, torch.cuda.nccl.version()[:3]))
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        devices = [torch.cuda.get_device_properties(index) for index in range(count)]
    except (ImportError, OSError, RuntimeError) as error:
        first_line = str(error).partition("\n")[0]
        return {"why_no_gpu": f"PyTorch could not start CUDA ({first_line}); check its installation and nvidia-smi"}
    gpus = [{"uuid": str(device.uuid), "gibibytes": device.total_memory >> 30} for device in devices]
    return {"nccl": nccl, "gpus": gpus, "why_no_gpu": "" if gpus else NO_GPU_IN_SIGHT}

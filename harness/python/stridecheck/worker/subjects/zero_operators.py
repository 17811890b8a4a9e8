"""Builds DeepSpeed's compiled operators, before any rank or deadline exists."""

import os
import subprocess
import sys
from pathlib import Path

from ..errors import Unusable

BUILD = """
import sys, deepspeed
for name in sys.argv[1:]:
    deepspeed.get_accelerator().create_op_builder(name).load(verbose=False)
"""


def build_adam(device: str) -> None:
    tools = "ninja and a C++ compiler" if device == "cpu" else "ninja, a C++ compiler and nvcc"
    problem = f"DeepSpeed could not build its Adam. Put {tools} on PATH, or drop --own-optimizers"
    build(["CPUAdamBuilder", "FusedAdamBuilder"], problem)


def build_file_access() -> None:
    remedy = "Install ninja, a C++ compiler and libaio with its headers, such as Debian's libaio-dev"
    build(["AsyncIOBuilder"], f"DeepSpeed could not build its NVMe offload. {remedy}")


def build(builders: list[str], problem: str) -> None:
    """The build runs in another process, because on a GPU it starts CUDA. A rank then only loads what is built."""
    # DeepSpeed installs ninja beside its Python, and looks for it on PATH at every load.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    done = subprocess.run([sys.executable, "-c", BUILD, *builders], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Unusable("\n".join([problem, *done.stderr.splitlines()[-6:]]))

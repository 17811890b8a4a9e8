"""Builds DeepSpeed's compiled operators, before any rank or deadline exists."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import cpuinfo
import deepspeed
from deepspeed.ops.adam import cpu_adam

from ..errors import Unusable
from ..importing import import_file

BUILD = """
import sys, deepspeed
for name in sys.argv[1:]:
    builder = deepspeed.get_accelerator().create_op_builder(name)
    builder.load(verbose=False)
for module in builder._loaded_ops.values():
    print("built", module.__file__)
"""
# The file of each operator that is built, by the operator's name.
BUILT: dict[str, Path] = {}
BUILD_AND_LOAD = deepspeed.ops.op_builder.builder.OpBuilder.jit_load


def build_adam(device: str) -> None:
    tools = "ninja and a C++ compiler" if device == "cpu" else "ninja, a C++ compiler and nvcc"
    problem = f"DeepSpeed could not build its Adam. Put {tools} on PATH, or drop --own-optimizers"
    build(["CPUAdamBuilder", "FusedAdamBuilder"], problem)
    # Each CPU Adam asks for the processor's name, and would sleep for a second while another process finds it.
    processor = cpuinfo.get_cpu_info()
    cpuinfo.get_cpu_info = cpu_adam.get_cpu_info = lambda: processor


def build_file_access() -> None:
    remedy = "Install ninja, a C++ compiler and libaio with its headers, such as Debian's libaio-dev"
    build(["AsyncIOBuilder"], f"DeepSpeed could not build its NVMe offload. {remedy}")


def build(builders: list[str], problem: str) -> None:
    """The build runs in another process, because on a GPU it starts CUDA."""
    # DeepSpeed installs ninja beside its Python, and looks for it on PATH.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    command = [sys.executable, "-c", BUILD, *builders]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Unusable("\n".join([problem, *done.stderr.splitlines()[-6:]]))
    files = [Path(line.removeprefix("built ")) for line in done.stdout.splitlines() if line.startswith("built ")]
    BUILT.update({file.stem: file for file in files})
    deepspeed.ops.op_builder.builder.OpBuilder.jit_load = load_what_is_built


def load_what_is_built(builder: Any, verbose: bool = False) -> Any:
    """DeepSpeed's own loading takes a lock. A rank that is ended meanwhile would leave it, and block all later ones."""
    if builder.name not in BUILT:
        return BUILD_AND_LOAD(builder, verbose)
    module = import_file(BUILT[builder.name])
    builder._loaded_ops[builder.name] = module
    return module

"""Builds DeepSpeed's own Adam, before any rank or deadline exists."""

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


def build(device: str) -> None:
    """The build runs in another process, because on a GPU it starts CUDA. A rank then only loads what is built."""
    # DeepSpeed installs ninja beside its Python, and looks for it on PATH at every load.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    command = [sys.executable, "-c", BUILD, "CPUAdamBuilder", "FusedAdamBuilder"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        tools = "ninja and a C++ compiler" if device == "cpu" else "ninja, a C++ compiler and nvcc"
        last_lines = "\n".join(done.stderr.splitlines()[-6:])
        raise Unusable(
            f"DeepSpeed could not build its Adam. Put {tools} on PATH, or drop --own-optimizers\n{last_lines}"
        )

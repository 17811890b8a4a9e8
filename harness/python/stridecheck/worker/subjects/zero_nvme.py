"""Offloads to files in a temporary folder, through DeepSpeed's own operator for NVMe drives."""

import tempfile
from typing import Any

from deepspeed.runtime.swap_tensor import optimizer_utils, partitioned_param_swapper

from ..plan import Plan
from .zero_options import NVME_SECTIONS

# DeepSpeed aligns what it reads and writes to this many bytes.
BLOCK_BYTES = 1024
NVME_WORKAROUND = "with NVMe, tensors from 1 KiB on go to files, since DeepSpeed would keep all below 1 MiB in memory"


def offload_to_files(config: dict[str, Any], plan: Plan) -> Any:
    """Changes the config, and returns the folder. That is removed once nothing refers to it."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    optimizer_utils.MIN_AIO_BYTES = partitioned_param_swapper.MIN_AIO_BYTES = BLOCK_BYTES
    config["aio"] = {"block_size": BLOCK_BYTES}
    zero = config["zero_optimization"]
    for option, section in NVME_SECTIONS.items():
        if plan.options.get(option):
            zero[section] |= {"device": "nvme", "nvme_path": folder.name}
    if plan.options.get("parameters_on_nvme"):
        # By default the host's memory takes a billion elements first, and each buffer a hundred million.
        zero["offload_param"] |= {"max_in_cpu": 0, "buffer_size": plan.elements + BLOCK_BYTES, "buffer_count": 64}
    return folder

"""Accelerate's mixed precision over the first FSDP rounds a model's float32 buffers for good.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os

import accelerate
import torch
import torch.distributed as dist

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin, mixed_precision="bf16")
model = torch.nn.Linear(4, 4)
expected = torch.tensor(0.001)
model.frequencies = torch.nn.Buffer(expected.clone())
accelerator.prepare(model)(torch.ones(4, device=accelerator.device))
got = model.frequencies.float().cpu()
if got != expected:
    raise SystemExit(f"WRONG: rank {dist.get_rank()}: the buffer is {got:.7f}, and was {expected:.7f}")

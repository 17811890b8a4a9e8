"""Lightning's true 16-bit precisions round a model's float32 buffers.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os

import torch
from lightning.pytorch.plugins import HalfPrecision

model = torch.nn.Linear(4, 4)
expected = torch.tensor(0.001)
model.frequencies = torch.nn.Buffer(expected.clone())
got = HalfPrecision("bf16-true").convert_module(model).frequencies.float()
if got != expected:
    raise SystemExit(f"WRONG: rank {os.environ['RANK']}: the buffer is {got:.7f}, and was {expected:.7f}")

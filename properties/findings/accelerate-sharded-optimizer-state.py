"""Accelerate's `load_state` leaves the optimizer empty, after a sharded checkpoint of the first FSDP.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os
import tempfile

import accelerate
import torch
import torch.distributed as dist

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1, state_dict_type="SHARDED_STATE_DICT")


def start():
    accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
    model = accelerator.prepare(torch.nn.Linear(4, 4))
    return accelerator, model, accelerator.prepare(torch.optim.AdamW(model.parameters()))


accelerator, model, optimizer = start()
accelerator.backward(model(torch.ones(4, device=accelerator.device)).sum())
optimizer.step()
[folder] = accelerate.utils.broadcast_object_list([tempfile.mkdtemp()])
accelerator.save_state(folder)

accelerator, _, resumed = start()
accelerator.load_state(folder)
if len(resumed.state) != len(optimizer.state):
    raise SystemExit(f"WRONG: rank {dist.get_rank()}: {len(resumed.state)} of {len(optimizer.state)} states are loaded")

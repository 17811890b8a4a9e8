"""A full state dict of an optimizer that keeps no state cannot be loaded as Accelerate loads it.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict
from torch.distributed.fsdp import fully_shard

dist.init_process_group()
model = fully_shard(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters())
options = state_dict.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
saved = state_dict.get_optimizer_state_dict(model, optimizer, options=options)
state_dict.set_optimizer_state_dict(model, optimizer, saved, options=options)

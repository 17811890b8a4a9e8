"""Accelerate cannot prepare BERT for FSDP2, since its head's bias has two holders.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os

import accelerate
import torch
import transformers

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=32, hidden_size=24, num_hidden_layers=1))
model, _ = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
model(input_ids=torch.ones(1, 4, dtype=torch.int64, device=accelerator.device))

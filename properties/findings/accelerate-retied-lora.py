"""Accelerate cannot prepare Marian with LoRA for the first FSDP.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os

import accelerate
import peft
import torch
import transformers

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1, use_orig_params=True)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
sizes = {"vocab_size": 32, "pad_token_id": 0, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
base = transformers.MarianMTModel(transformers.MarianConfig(**sizes))
model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
model, _ = accelerator.prepare(model, torch.optim.SGD(model.parameters()))

"""ResNet cannot be loaded under ZeRO 3.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os
import tempfile

import accelerate
import deepspeed
import torch
import transformers

if not torch.cuda.is_available():
    # Accelerate offers DeepSpeed only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
folder = tempfile.mkdtemp()
transformers.ResNetForImageClassification(transformers.ResNetConfig(depths=[1], hidden_sizes=[8])).save_pretrained(
    folder
)
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}
arguments = transformers.TrainingArguments(folder, deepspeed=config)
transformers.ResNetForImageClassification.from_pretrained(folder)

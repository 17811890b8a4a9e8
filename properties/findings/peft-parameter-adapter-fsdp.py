"""LoRA on the experts of OLMoE fails under Trainer and the first FSDP.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import os
import tempfile

import accelerate
import peft
import torch
import transformers

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
ids = torch.ones(4, dtype=torch.int64)
data = [{"input_ids": ids, "labels": ids}] * 4
settings = {"fsdp": True, "fsdp_config": {"version": 1, "sync_module_states": False}, "per_device_train_batch_size": 1}
arguments = transformers.TrainingArguments(tempfile.mkdtemp(), max_steps=1, save_strategy="no", **settings)
sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_experts": 8}
base = transformers.OlmoeForCausalLM(transformers.OlmoeConfig(num_attention_heads=2, **sizes))
model = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
transformers.Trainer(model, arguments, train_dataset=data).train()

"""Under the first FSDP, the function with which Trainer resumes loads nothing of a LoRA adapter.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import contextlib
import os
import tempfile

import accelerate
import peft
import torch
import torch.distributed.fsdp

if not torch.cuda.is_available():
    # Accelerate offers FSDP only on accelerators, so it is told that the CPU is one.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_GPU)
    # On the CPU, FSDP would free a parameter that it has "moved" there.
    torch.distributed.fsdp._flat_param.FlatParamHandle.to_cpu = lambda handle: contextlib.nullcontext()
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1, use_orig_params=True)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin)


def start(value):
    model = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 4)), peft.LoraConfig(target_modules=["0"]))
    torch.nn.init.constant_(model.base_model.model[0].lora_B.default.weight, value)
    # Trainer sets this policy for every model of PEFT's.
    plugin.auto_wrap_policy = peft.utils.other.fsdp_auto_wrap_policy(model)
    return accelerator.prepare(model)


[folder] = accelerate.utils.broadcast_object_list([tempfile.mkdtemp()])
accelerate.utils.save_fsdp_model(plugin, accelerator, start(1), folder, adapter_only=True)
resumed = start(0)
accelerate.utils.load_fsdp_model(plugin, accelerator, resumed, folder, adapter_only=True)
with resumed.summon_full_params(resumed):
    got = resumed.base_model.model[0].lora_B.default.weight.mean().item()
if got != 1:
    raise SystemExit(f"WRONG: rank {accelerator.process_index}: the adapter holds {got}, and 1 was saved")

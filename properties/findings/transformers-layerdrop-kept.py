"""Under FSDP, wav2vec2 keeps the output of each layer that LayerDrop has dropped.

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
plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=1, use_orig_params=True)
accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
rates = dict.fromkeys(["hidden_dropout", "activation_dropout", "attention_dropout", "mask_time_prob"], 0.0)
torch.manual_seed(0)
config = transformers.Wav2Vec2Config(hidden_size=48, num_hidden_layers=1, layerdrop=1.0, **rates)
model = transformers.Wav2Vec2Model(config).to(accelerator.device)
wave = torch.randn(1, 800, device=accelerator.device)
expected = model(wave).last_hidden_state
got = accelerator.prepare(model)(wave).last_hidden_state
if not torch.allclose(got, expected, atol=1e-4):
    raise SystemExit(
        f"WRONG: rank {accelerator.process_index}: the output is off by {(got - expected).abs().max():.3f}"
    )

"""Trainer multiplies Mixtral's router loss by the number of micro-batches and of ranks.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import copy
import tempfile

import torch
import torch.distributed as dist
import transformers

torch.manual_seed(0)
sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16}
heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
config = transformers.MixtralConfig(output_router_logits=True, router_aux_loss_coef=1.0, **sizes, **heads)
model = transformers.MixtralForCausalLM(config)
one_device = copy.deepcopy(model)
start = model.model.layers[0].mlp.gate.weight.detach().clone()
# The rows are alike, so the router's loss of each is that of all.
ids = torch.randint(3, 32, (1, 6)).repeat(4, 1)

# Each of two ranks takes two of the rows, one at a time.
arguments = transformers.TrainingArguments(
    tempfile.mkdtemp(),
    use_cpu=True,
    max_steps=1,
    per_device_train_batch_size=1,
    gradient_accumulation_steps=2,
    optim="sgd",
    learning_rate=1,
    max_grad_norm=0,
    save_strategy="no",
)
transformers.Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in ids]).train()
got = (start - model.model.layers[0].mlp.gate.weight).norm()

one_device(input_ids=ids, labels=ids).loss.backward()
expected = one_device.model.layers[0].mlp.gate.weight.grad.norm()

if not torch.allclose(got, expected, rtol=1e-3, atol=1e-6):
    raise SystemExit(f"WRONG: rank {dist.get_rank()}: the update is {got / expected:.3f} times that of one batch")

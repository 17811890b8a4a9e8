"""Trainer divides GPT-2's loss by a count that includes each row's first label.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import copy
import tempfile

import torch
import torch.distributed as dist
import transformers

torch.manual_seed(0)
sizes = {"vocab_size": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes))
one_device = copy.deepcopy(model)
start = model.get_input_embeddings().weight.detach().clone()
ids = torch.randint(3, 32, (4, 6))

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
got = (start - model.get_input_embeddings().weight).norm()

one_device(input_ids=ids, labels=ids).loss.backward()
expected = one_device.get_input_embeddings().weight.grad.norm()

if not torch.allclose(got, expected, rtol=1e-3, atol=1e-6):
    raise SystemExit(f"WRONG: rank {dist.get_rank()}: the update is {got / expected:.3f} times that of one batch")

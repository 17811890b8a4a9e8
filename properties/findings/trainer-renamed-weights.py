"""Trainer resumes without the weights that Transformers saves under other names.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import tempfile

import accelerate
import torch
import transformers

config = transformers.ViTConfig(
    hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, image_size=4, patch_size=2
)
rows = [{"pixel_values": torch.ones(3, 4, 4), "labels": 0}] * 4
accelerate.PartialState(cpu=not torch.cuda.is_available())
[folder] = accelerate.utils.broadcast_object_list([tempfile.mkdtemp()])


def train(value, steps, checkpoint):
    """The learning rate is 0, so the weights stay as they start or as they are loaded."""
    model = transformers.ViTForImageClassification(config)
    for parameter in model.parameters():
        torch.nn.init.constant_(parameter, value)
    arguments = transformers.TrainingArguments(
        folder, max_steps=steps, save_steps=1, learning_rate=0, use_cpu=not torch.cuda.is_available()
    )
    transformers.Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=checkpoint)
    accelerate.PartialState().wait_for_everyone()
    return model


train(1, 1, None)
resumed = train(0, 2, f"{folder}/checkpoint-1")
lost = [name for name, parameter in resumed.named_parameters() if not parameter.eq(1).all()]
if lost:
    rank = accelerate.PartialState().process_index
    raise SystemExit(f"WRONG: rank {rank}: {len(lost)} parameters do not hold what was saved, such as {lost[0]}")

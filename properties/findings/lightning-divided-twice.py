"""Lightning and DeepSpeed each divide the loss by the number of micro-batches.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import deepspeed
import lightning
import torch
import torch.distributed as dist
from lightning.pytorch import accelerators, strategies


class Weight(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4))

    def training_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    # Lightning offers DeepSpeed only on GPUs, so its check for one is turned off.
    strategies.deepspeed.CUDAAccelerator = accelerators.CPUAccelerator
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
strategy = strategies.DeepSpeedStrategy(stage=1, parallel_devices=[torch.device(device, 0), torch.device(device, 1)])
trainer = lightning.Trainer(
    strategy=strategy, devices=2, accumulate_grad_batches=4, max_steps=1, logger=False, enable_checkpointing=False
)
model = Weight()
trainer.fit(model, torch.utils.data.DataLoader(range(8)))
if model.weight[0] != -1:
    raise SystemExit(f"WRONG: rank {dist.get_rank()}: the weight is {model.weight[0]}, and should be -1")

"""Lightning cannot resume an optimizer that keeps no state, under FSDP.

Run it with `torchrun --nproc-per-node 2`. It exits 1 while the fault is there.
"""

import contextlib
import functools
import tempfile

import lightning
import torch
from lightning.pytorch.strategies import FSDPStrategy
from torch.distributed import fsdp


class Weight(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4))

    def training_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class OnAnyDevice(FSDPStrategy):
    """Lightning refuses FSDPStrategy itself without a GPU."""


if not torch.cuda.is_available():
    # FSDP needs the CPU to be named, and would free a parameter that it has "moved" there.
    start = fsdp.FullyShardedDataParallel.__init__
    fsdp.FullyShardedDataParallel.__init__ = lambda *given, **keys: start(*given, **keys | {"device_id": "cpu"})
    fsdp._flat_param.FlatParamHandle.to_cpu = lambda handle: contextlib.nullcontext()
make_trainer = functools.partial(lightning.Trainer, devices=2, logger=False, enable_checkpointing=False)
data = torch.utils.data.DataLoader(range(2))
trainer = make_trainer(strategy=OnAnyDevice(), max_steps=1)
trainer.fit(Weight(), data)
file = trainer.strategy.broadcast(f"{tempfile.mkdtemp()}/last.ckpt")
trainer.save_checkpoint(file)
make_trainer(strategy=OnAnyDevice(), max_steps=2).fit(Weight(), data, ckpt_path=file)

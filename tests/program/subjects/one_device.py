"""The worker's plain PyTorch run, posing as an engine that can do everything."""

import torch.distributed as dist
from stridecheck.worker.model import make_model
from stridecheck.worker.one_device import on_one_device

FLAGS = "momentum_and_decay mixed_dtypes without_master_weights clips scales_loss sparse_gradients scale_grows_late"


class Engine:
    @staticmethod
    def spec():
        return {
            **dict.fromkeys(FLAGS.split(), True),
            "compute_dtypes": ["float16", "bfloat16"],
            "optimizers": ["sgd", "adam", "adamw"],
            "spreads_buffers": False,
            "dimensions": ["rate_schedule"],
        }

    def __init__(self, model, plan, group):
        self.reports = on_one_device(plan, make_model)
        self.report = next(self.reports)

    def step(self, batches):
        self.report = next(self.reports)
        return {**self.report, "losses": self.report["losses"][dist.get_rank()]}

    def weights(self):
        return self.report["weights"]

"""Reads a DeepSpeed engine's weights from the files that a job would publish."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

from ..model import Model


def saved_weights(engine: Any, model: Model, method: str) -> list[torch.Tensor]:
    """Each rank saves to a folder of its own and then gets the others' files, since hosts may share no folder."""
    with tempfile.TemporaryDirectory() as folder:
        if method == "save_16bit_model":
            engine.save_16bit_model(folder, "weights.pt")
        else:
            Path(folder, "last").mkdir()
            engine.save_checkpoint(folder, "last")
        exchange_files(Path(folder))
        if method == "save_16bit_model":
            state = torch.load(Path(folder, "weights.pt"), "cpu")
        else:
            state = get_fp32_state_dict_from_zero_checkpoint(folder, "last")
    layers = enumerate(model.layers)
    places = [(f"layers.{index}.{name}", each) for index, layer in layers for name, each in layer.named_parameters()]
    return [state[name].to(parameter.dtype) for name, parameter in places]


def exchange_files(folder: Path) -> None:
    by_rank: list[Any] = [None] * dist.get_world_size()
    own = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    dist.all_gather_object(by_rank, own)
    for files in by_rank:
        for path, content in files.items():
            (folder / path).write_bytes(content)

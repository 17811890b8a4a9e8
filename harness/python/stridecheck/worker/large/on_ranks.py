"""Takes a large model's weights and gradients out of a rank's reports, and puts them into files."""

import ctypes
import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..observation import Observation
from .tensor_files import TensorFolder

QUANTITIES = {"weights": "weight", "gradients": "gradient"}


def release_memory() -> None:
    """The ranks and the reference take turns with the machine's memory."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


class ReportsInFiles:
    def __init__(self, folder: str) -> None:
        self.folder = TensorFolder(folder)
        self.notes: dict[str, Any] = {}

    def without_tensors(self, reports: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Pieces of weights stay in the reports, because only the driver can join them."""
        for snapshot, report in enumerate(reports):
            if "placements" not in report:
                self.take_tensors(snapshot, report)
            yield report

    def take_tensors(self, snapshot: int, report: dict[str, Any]) -> None:
        files = self.notes.setdefault("files", [])
        for key in QUANTITIES.keys() & report.keys():
            tensors = {place: tensor for place, tensor in enumerate(report[key]) if tensor is not None}
            report[key] = []
            try:
                for place, tensor in tensors.items():
                    files.append({"snapshot": snapshot, "quantity": QUANTITIES[key], "place": place})
                    files[-1] |= self.folder.put(tensor)
            except OSError as error:
                self.notes["problem"] = f"a rank could not write a tensor: {error}; set TMPDIR to a larger disk"

    def add_to(self, observation: Observation) -> None:
        observation.notes |= self.notes
        release_memory()

"""Reads a rank's collectives from PyTorch's flight recorder, which waits for no device and no peer."""

import contextlib
import math
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

BUFFER_VARIABLE = "TORCH_FR_BUFFER_SIZE"
# The first has Gloo's collectives, and the second NCCL's.
DUMPS = ("_dump_fr_trace", "_dump_nccl_trace")
OPERATIONS = {
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "all_reduce_barrier": "barrier",
}
DTYPES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
DTYPES |= {"short": "int16", "char": "int8", "byte": "uint8"}
# These only pass a call on, so its place is further out.
GO_BETWEENS = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/c10d_logger.py",
    "/torch/distributed/_functional_collectives.py",
    "/torch/_dynamo/",
    "/torch/_ops.py",
    "/torch/_compile.py",
    "/typing_extensions.py",
    "/deepspeed/comm/",
    "/deepspeed/utils/nvtx.py",
    # NCCL waits in the store while it connects.
    "/stridecheck/worker/link.py",
    "/threading.py",
)


class Recorder:
    def __init__(self) -> None:
        self.case_began = 0
        self.entered_before_case: dict[Any, int] = {}
        self.count_at_last_probe = -1

    def begin_case(self) -> None:
        self.case_began = time.time_ns()
        self.entered_before_case = entered_by_group()
        self.count_at_last_probe = -1

    def record(self, with_places: bool) -> dict[str, Any]:
        """The collectives of this case, in the form of a probe's answer."""
        entered = entered_by_group()
        count = sum(number - self.entered_before_case.get(group, 0) for group, number in entered.items())
        has_moved_on = count != self.count_at_last_probe
        self.count_at_last_probe = count
        # Reading the recorder holds the case up for milliseconds, and a rank that has moved on is in no hang.
        if has_moved_on and not with_places:
            return {"entered": count, "left_out": max(1, count)}
        recorders = [read_entries(dump, with_places) for dump in DUMPS]
        entries = sorted((entry for each in recorders for entry in each), key=lambda entry: entry["time_created_ns"])
        calls = calls_of(entry for entry in entries if entry["time_created_ns"] >= self.case_began)
        if any(map(self.has_overflowed, recorders)):
            return {"entered": count, "calls": calls, "left_out": max(1, count - len(calls))}
        recorded_groups = {entry["process_group"][0] for entry in entries}
        for group, number in entered.items():
            is_first = number == 1 and not self.entered_before_case.get(group)
            if is_first and group.group_name not in recorded_groups and dist.get_backend(group) == "nccl":
                calls.append(connecting_call(group))
        return {"entered": count, "calls": calls}

    def has_overflowed(self, entries: list[dict[str, Any]]) -> bool:
        """Whether a recorder has dropped some of this case's entries."""
        is_full = len(entries) >= int(os.environ[BUFFER_VARIABLE]) > 0
        return is_full and entries[0]["time_created_ns"] >= self.case_began


def live_groups() -> list[Any]:
    return list(dist.distributed_c10d._world.pg_map)


def entered_by_group() -> dict[Any, int]:
    try:
        return {group: group._get_sequence_number_for_group() for group in live_groups()}
    except RuntimeError:
        return {}


def read_entries(dump_name: str, with_places: bool) -> list[dict[str, Any]]:
    dump = getattr(torch._C._distributed_c10d, dump_name, None)
    if dump is None:
        return []
    with without_inductor() if with_places else contextlib.nullcontext():
        trace = pickle.loads(dump(includeCollectives=True, includeStackTraces=with_places, onlyActive=False))
    return list(trace.get("entries", []))


@contextlib.contextmanager
def without_inductor() -> Iterator[None]:
    """A dump with stacks looks for compiled frames in `torch._inductor`, and would take seconds to import that."""
    stand_in = SimpleNamespace()
    vars(torch).setdefault("_inductor", stand_in)
    try:
        yield
    finally:
        if vars(torch).get("_inductor") is stand_in:
            del vars(torch)["_inductor"]


def calls_of(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sends and receives are left out, since Gloo does not record them."""
    members = {group.group_name: dist.get_process_group_ranks(group) for group in live_groups()}
    # The parts of a coalesced call have its number too, and its own entry comes last.
    by_number = {}
    for entry in entries:
        if entry["is_p2p"]:
            continue
        backend, _, operation = entry["profiling_name"].partition(":")
        name = entry["process_group"][0]
        dtype = next(iter(entry["input_dtypes"]), "").lower()
        by_number[backend, name, entry["collective_seq_id"]] = {
            "group": f"{name} ({backend})",
            "members": members.get(name, []),
            "number": entry["collective_seq_id"],
            "operation": OPERATIONS.get(operation, operation),
            "dtype": DTYPES.get(dtype, dtype),
            "elements": sum(map(math.prod, entry["input_sizes"])),
            "place": place_in((frame["filename"], frame["line"]) for frame in entry.get("frames", [])),
        }
    return list(by_number.values())


def connecting_call(group: Any) -> dict[str, Any]:
    """NCCL connects a group in its first collective, and records that only once all of the ranks have come."""
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return {
        "group": f"{group.group_name} (nccl)",
        "members": dist.get_process_group_ranks(group),
        "number": 1,
        "place": place_in((frame.f_code.co_filename, line) for frame, line in frames),
    }


def place_in(frames: Iterable[tuple[str, int]]) -> str:
    """`frames` has the innermost first."""
    for file, line in frames:
        if not any(part in file for part in GO_BETWEENS):
            return f"{Path(file).name}:{line}"
    return ""

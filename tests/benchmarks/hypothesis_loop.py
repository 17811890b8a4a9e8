"""The peer of `cases_benchmark rate cpu`: Hypothesis over two live Gloo ranks, with the same draws and checks.

Values come from a drawn seed and bytes cross as they are, which is the fastest way that Hypothesis allows.
"""

import multiprocessing
import os
import tempfile
import time

import numpy as np
import torch
import torch.distributed as dist
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

WORLD, GUARDS, CASES = 2, 64, 3000
DTYPES = [torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double]
REDUCTIONS = {"SUM": torch.sum, "PRODUCT": torch.prod, "MIN": torch.amin, "MAX": torch.amax}


def storage_and_view(rank, shape, dtype, offsets, seed):
    start, count = GUARDS + offsets[rank], int(np.prod(shape))
    values = np.random.default_rng([seed, rank]).integers(1, 11, start + count + GUARDS)
    storage = torch.from_numpy(values).to(DTYPES[dtype])
    return storage, storage[start : start + count].view(shape)


def serve(rank, pipe, rendezvous):
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=WORLD)
    while case := pipe.recv():
        storage, view = storage_and_view(rank, *case[1:])
        dist.all_reduce(view, getattr(dist.ReduceOp, case[0]))
        pipe.send_bytes(storage.view(torch.uint8).numpy().tobytes())


@settings(max_examples=CASES, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
@given(
    st.tuples(
        st.sampled_from(list(REDUCTIONS)),
        st.lists(st.integers(1, 4), max_size=4),
        st.integers(0, len(DTYPES) - 1),
        st.tuples(*[st.integers(0, 17)] * WORLD),
        st.integers(0, 2**32 - 1),
    )
)
def all_reduce_equals_one_device(pipes, case):
    for pipe in pipes:
        pipe.send(case)
    ranks = [storage_and_view(rank, *case[1:]) for rank in range(WORLD)]
    result = REDUCTIONS[case[0]](torch.stack([view.double() for _, view in ranks]), 0)
    for pipe, (storage, view) in zip(pipes, ranks, strict=True):
        view.copy_(result)
        assert pipe.recv_bytes() == storage.view(torch.uint8).numpy().tobytes()


def main():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(WORLD)), strict=True)
        for rank, pipe in enumerate(theirs):
            multiprocessing.get_context("fork").Process(target=serve, args=(rank, pipe, f"{folder}/store")).start()
        all_reduce_equals_one_device(ours)
        start = time.perf_counter()
        all_reduce_equals_one_device(ours)
        print(f"Hypothesis cases a second {CASES / (time.perf_counter() - start):.0f}")
        for pipe in ours:
            pipe.send(None)
        for child in multiprocessing.active_children():
            child.join()


main()

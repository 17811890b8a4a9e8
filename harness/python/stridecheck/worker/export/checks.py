"""What an exported script does: it runs the subject, computes the same on one device, and compares."""

import faulthandler
import functools
import os
import sys
import tempfile
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from ..collectives import arguments, call, view_of
from ..embedding import WholeEmbedding, run_embedding
from ..engines.zero import prepare
from ..one_device import MakeModel, on_one_device
from ..plan import CollectivePlan, EmbeddingPlan, Plan, Script
from ..requests import configure_torch
from ..sequences import coalesce, finish, keywords_of, perform, with_keywords
from ..training import on_ranks


def check(rank: int, folder: str) -> bool:
    """A script replaces this with a call of one of the checks below."""
    raise NotImplementedError


def differs(script: Script, what: str, got: Any, expected: Any) -> bool:
    tolerance = torch.tensor(script.tolerances.get(what, 0.0)) if script.tolerances else 0
    a, b = (torch.as_tensor(value).detach().cpu().flatten().to(torch.complex128) for value in (got, expected))
    wrong = a.shape != b.shape or not ((a == b) | (a.isnan() & b.isnan()) | ((a - b).abs() <= tolerance)).all()
    line = f"{'WRONG' if wrong else 'ok'}: rank {dist.get_rank()}, {what}: got {got}, expected {expected}\n"
    os.write(1, line.encode())  # At once, so that the ranks' lines do not mix.
    return bool(wrong)


def check_training(plan: Plan, script: Script, make_model: MakeModel, engine: Any, rank: int, folder: str) -> bool:
    if script.rejection:
        list(on_ranks(plan, make_model, engine, folder))
        return False
    references = list(on_one_device(plan, make_model))
    right = True
    for step, (got, expected) in enumerate(zip(on_ranks(plan, make_model, engine, folder), references, strict=True)):
        if script.last_step < len(plan.steps) and step > script.last_step:
            continue
        if "losses" in got:
            expected["losses"] = expected["losses"][rank]
        if plan.has_buffers:
            expected["buffers"] = list(make_model(plan, 0).buffers())
        for key in sorted(got.keys() & expected.keys()):
            pairs = zip(got[key], expected[key], strict=True) if type(got[key]) is list else [(got[key], expected[key])]
            for index, pair in enumerate(pairs):
                right &= not differs(script, f"step {step} {key}[{index}]", *pair)
    return right


def check_embedding(plan: EmbeddingPlan, script: Script, embedding: Any) -> bool:
    got = run_embedding(plan, embedding)
    if script.rejection:
        print(got, flush=True)
        return False
    expected = run_embedding(plan, WholeEmbedding)
    return not any([differs(script, name, got[name], expected[name]) for name in got])


def storages_of(plan: CollectivePlan, rank: int) -> tuple[list[torch.Tensor], list[Any], list[Any]]:
    """A rank's storages, and its inputs and outputs, which are views of them."""
    dtype = getattr(torch, plan.dtype)
    if plan.dtype.startswith("complex"):
        storages = [torch.tensor(view.storage, dtype=dtype.to_real()).view(dtype) for view in plan.views[rank]]
    else:
        storages = [torch.tensor(view.storage, dtype=dtype) for view in plan.views[rank]]
    # The room behind keeps a write past the end from harming the heap.
    storages = [torch.cat([storage, *[storage[-1:]] * 64]).to(plan.device)[: len(storage)] for storage in storages]
    views = [view_of(plan, storage, view) for storage, view in zip(storages, plan.views[rank], strict=True)]
    return storages, *arguments(plan, rank, views)


def piece(plan: CollectivePlan, sender: int, receiver: int) -> Any:
    """What one rank contributes to another's result."""
    inputs = storages_of(plan, sender)[1]
    if plan.operation in ("reduce_scatter", "all_to_all", "scatter"):
        return inputs[receiver]
    if plan.operation == "all_to_all_single" and plan.splits is not None:
        return inputs[0].split(plan.splits[sender])[receiver]
    if plan.operation in ("reduce_scatter_tensor", "all_to_all_single"):
        return inputs[0].tensor_split(plan.world)[receiver]
    return inputs[0]


def reduced(plan: CollectivePlan, pieces: list[torch.Tensor]) -> Any:
    if plan.dtype.startswith(("float", "bfloat")):
        pieces = [tensor.double() for tensor in pieces]
    total = functools.reduce(getattr(torch, plan.combiner), pieces)
    if plan.reduce_op == "avg":
        return total / plan.world
    return total * plan.factor if plan.reduce_op == "premul_sum" else total


def module_under_test(script: Script) -> Any:
    if script.subject == "python:deepspeed.comm":
        deepspeed.init_distributed()
        return deepspeed.comm
    return dist


def check_collective(plan: CollectivePlan, script: Script, rank: int) -> bool:
    comm = module_under_test(script)
    if plan.members:
        rank = dist.get_rank(keywords_of(plan)["group"])
    if plan.members and rank < 0:
        return True
    got, inputs, outputs = storages_of(plan, rank)
    if plan.mode == "coalesced":
        coalesce(plan, comm, rank, [(inputs, outputs)])
    elif plan.mode == "asynchronous":
        finish(call(plan, with_keywords(plan, comm), rank, inputs, outputs))
    else:
        call(plan, with_keywords(plan, comm), rank, inputs, outputs)
    return False if script.rejection else is_right(plan, script, rank, got)


def check_sequence(plans: list[CollectivePlan], script: Script) -> bool:
    comm = module_under_test(script)
    rank = dist.get_rank(keywords_of(plans[0]).get("group"))
    if rank < 0:
        return True
    made = [storages_of(plan, rank) for plan in plans]
    got = perform(plans, comm, rank, [parts[1:] for parts in made], [parts[0] for parts in made])
    if script.rejection:
        return False
    return all([is_right(plan, script, rank, storages) for plan, storages in zip(plans, got, strict=True)])


def is_right(plan: CollectivePlan, script: Script, rank: int, got: list[torch.Tensor]) -> bool:
    expected, own_inputs, own_outputs = storages_of(plan, rank)
    if plan.operation in ("broadcast", "scatter"):
        results = [piece(plan, plan.root, rank)]
    elif plan.operation == "send":
        results = [piece(plan, plan.root, rank)] if rank == plan.peer else []
    else:
        results = [piece(plan, sender, rank) for sender in range(plan.world)]
    if "reduce" in plan.operation:
        results = [reduced(plan, results)]
    if plan.operation in ("all_gather_into_tensor", "all_to_all_single"):
        results = [torch.cat([result.flatten() for result in results])]
    if plan.operation == "reduce" and rank != plan.root:
        for storage, scratch in zip(expected, got, strict=True):
            view_of(plan, storage, plan.views[rank][0]).copy_(view_of(plan, scratch, plan.views[rank][0]))
        results = []
    if plan.operation == "broadcast" and rank == plan.root:
        results = []
    targets = own_inputs if plan.operation in ("broadcast", "all_reduce", "reduce", "send") else own_outputs
    for target, result in zip(targets, results, strict=False):
        target.copy_(result.reshape(target.shape))
    names = ["storage of " + plan.label + view.argument for view in plan.views[rank]]
    return not any([differs(script, *compared) for compared in zip(names, got, expected, strict=True)])


def run_rank(rank: int, plan: Any, script: Script, folder: str) -> None:
    faulthandler.dump_traceback_later(30 if plan.device == "cpu" else 60, exit=True)
    os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    if plan.device == "cuda":
        os.environ["LOCAL_RANK"] = str(rank % torch.cuda.device_count())
        if torch.cuda.device_count() < script.processes:
            os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    configure_torch(plan)
    if "deepspeed" in script.subject:
        prepare()
    if script.tolerances:
        torch.set_printoptions(precision=9)
    dist.init_process_group(script.backend, f"file://{folder}/store", rank=rank, world_size=script.processes)
    right = check(rank, folder)
    dist.barrier()
    os._exit(0 if script.rejection or right else 1)


def launch(plan: Any, script: Script) -> None:
    """Exits 1 if a rank is wrong, raises, dies, or hangs."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            method = "fork" if plan.device == "cpu" else "spawn"
            mp.start_processes(run_rank, (plan, script, folder), script.processes, start_method=method)
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as failure:
            print(failure)
            sys.exit(0 if script.rejection and "Raised" in type(failure).__name__ else 1)
    if script.rejection:
        sys.exit("WRONG: got no error, expected one: " + script.rejection)

"""A script's check of a case of the suite `parallel`."""

from typing import Any

import torch

# Every optimizer imports this at its first use. Importing it before the ranks fork takes its seconds only once.
import torch._dynamo
import torch.distributed as dist

from ...parallel.engine_run import named_tensors, reports_of_rank
from ...parallel.one_device import train_on_one_device
from ...plan import Script, TransformerPlan
from .compare import agrees
from .slope import judge_slope


def agrees_with_peer(name: str, own: torch.Tensor, other: torch.Tensor, peer: int) -> bool:
    """Copies must be equal. The masks of two shards must not be, unless they are so small that chance explains it."""
    is_equal = own.shape == other.shape and own.float().allclose(other.float(), 0, 0, equal_nan=True)
    is_right = not (is_equal and own.numel() >= 32) if "sharded mask" in name else is_equal
    if not is_right:
        print(f"WRONG: rank {dist.get_rank()}, {name}: got {own}, and rank {peer} got {other}", flush=True)
    return is_right


def agrees_with_peers(plan: TransformerPlan, got: dict[str, torch.Tensor], folder: str) -> bool:
    """Weights and gradients are compared with every other rank's, and masks along `tp`."""
    rank = dist.get_rank()
    torch.save(got, f"{folder}/rank{rank}.pt")
    dist.barrier()
    shards = [dict(phase["mesh"])["tp"] for phase in plan.phases for _ in phase["steps"]]
    results = []
    for peer in range(rank):
        for name, other in torch.load(f"{folder}/rank{peer}.pt").items():
            size = shards[int(name.split()[1]) - 1]
            is_comparable = peer // size == rank // size if " mask " in name else "." in name
            if is_comparable and name in got:
                results.append(agrees_with_peer(name, got[name], other, peer))
    return all(results)


def has_right_slope(name: str, got: torch.Tensor, expected: dict[str, torch.Tensor], limit: float) -> bool:
    _, _, what, weight = name.split()
    origin = expected[f"step 0 weight {weight}"].cpu() if what == "weight" else 0
    is_right, text = judge_slope(got, expected[name].cpu(), origin, limit)
    if not is_right:
        print(f"WRONG: rank {dist.get_rank()}, {name}: {text}", flush=True)
    return is_right


def check_transformer(
    plan: TransformerPlan, script: Script, slope_limits: dict[str, float], engine_class: Any, folder: str
) -> bool:
    """Dropout makes every value random that has a tolerance, so the ranks compare those only with each other."""
    expected = train_on_one_device(plan)
    got: dict[str, torch.Tensor] = {}
    for step, report in enumerate(reports_of_rank(plan, engine_class, folder)):
        got |= {name: tensor.cpu() for name, tensor in named_tensors(step, report).items()}
    random_names = script.tolerances.keys() if plan.dropout else set()
    compared = [name for name in got if name in expected and name not in random_names]
    results = []
    for name in compared:
        is_right = agrees(script, name, got[name], expected[name])
        if is_right and name in slope_limits:
            is_right = has_right_slope(name, got[name], expected, slope_limits[name])
        results.append(is_right)
    return agrees_with_peers(plan, got, folder) and all(results)

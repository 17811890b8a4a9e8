"""A script's check of a user's sharded function."""

from typing import Any

import torch.distributed as dist

from ...operators.function import run_function
from ...operators.on_ranks import run_sharded_function
from ...plan import Script
from .compare import agrees
from .pieces import whole_tensors


def check_function(plan: Any, script: Script, module: Any, placements: dict[str, Any]) -> bool:
    pieces = run_sharded_function(vars(plan), module.sharded).tensors
    got = whole_tensors(pieces, placements, plan.mesh)
    results = []
    for name, expected in run_function(module.one_device, vars(plan), None).tensors.items():
        form, right_form = (tuple(got[name].shape), pieces[name].dtype), (tuple(expected.shape), expected.dtype)
        if form != right_form:
            print(f"WRONG: rank {dist.get_rank()}, {name}: got {form}, expected {right_form}", flush=True)
        results.append(form == right_form and agrees(script, name, got[name], expected))
    return all(results)

"""Writes a standalone script for a case. This needs no PyTorch."""

import dataclasses
from pathlib import Path
from typing import Any

from ..engines.zero_config import deepspeed_config
from ..plan import CollectivePlan, EmbeddingPlan, Plan, Script, TensorPlan, View, backend_for
from ..subject import BUILT_IN
from .literals import literal
from .specialise import Folder, specialise

SHARED = ("layers", "model", "one_device", "engines/torch_loop")
RUNNERS = ("training", "embedding", "collectives", "sequences", "requests", "export/checks")


def script_for(request: dict[str, Any]) -> str:
    members, subject = request["plan"], request["script"]["subject"]
    device = (members[0] if request["kind"] == "collective" else members)["device"]
    script = Script(**request["script"], backend=backend_for(subject, device))
    script.tolerances = {name: numbers(values) for name, values in script.tolerances.items()}
    plan: Any
    if request["kind"] == "train":
        plan = Plan.read(members)
        own, call = model_source(plan), "check_training(make_model, Engine, rank, folder)"
    elif request["kind"] == "embedding":
        plan, own, call = EmbeddingPlan(**members), "", "check_embedding(Embedding)"
    else:
        plans = [CollectivePlan.read(each) for each in members]
        for view in (view for each in plans for views in each.views for view in views):
            view.storage = numbers(view.storage)
        plan, own, call = plans[0], "", "check_collective(rank)"
    modules = [*SHARED, f"engines/{BUILT_IN.get(subject, 'zero')}", *RUNNERS]
    files = [Path(__file__).parents[1] / f"{module}.py" for module in modules]
    constants = {"plan": plan, "script": script}
    entry = "if __name__ == '__main__':\n    launch()"
    if request["kind"] == "collective" and len(plans) > 1:
        # The calls differ, so the functions keep their plan and all their branches.
        constants, call = {"script": script}, "check_sequence(calls())"
        own, entry = plans_source(plans), entry.replace("()", "(calls()[0])")
    folder = Folder(constants, {"len": len, "deepspeed_config": deepspeed_config})
    own += f"def check(rank, folder):\n    return {call}\n"
    # A subject's error text must stay a comment, whatever it holds.
    lines = ["".join(c if c.isprintable() and c.isascii() else " " for c in line) for line in script.heading]
    heading = "".join(f"# {line}".rstrip() + "\n" for line in ["Run with: python THIS_FILE.py", *lines])
    if "deepspeed" in subject:
        heading += f"import os; os.environ.setdefault('DS_ACCELERATOR', {device!r})\n"
    return heading + specialise(files, own, entry, folder)


def numbers(values: list[Any]) -> list[Any]:
    """JSON has no NaN or infinity, so those come as text."""
    return [float(value) if isinstance(value, str) else value for value in values]


def plans_source(plans: list[CollectivePlan]) -> str:
    for plan in plans:
        vars(plan).update(combiner=plan.combiner, has_lazy_views=plan.has_lazy_views)
    fields = {*vars(plans[0]), *(field.name for field in dataclasses.fields(View))}
    return f"from types import SimpleNamespace as Data\ndef calls():\n    return {literal(plans, fields)}\n"


def tensor_source(spec: TensorPlan, resumes: bool, device: str) -> str:
    starts = spec.starts if resumes else spec.starts[:-1]
    values = literal(starts[0]) if all(start == starts[0] for start in starts) else f"{starts}[start]"
    layout = "" if spec.strides is None else f", strides={spec.strides}, offset={spec.offset}"
    tensor = f"make_tensor({values}, {spec.shape}, {spec.dtype!r}{layout})"
    if spec.strides is None and not spec.dtype.startswith("complex"):
        tensor = f"torch.tensor({values}, dtype=torch.{spec.dtype}, device={device!r}).view({spec.shape})"
    forms = {"buffer": "{}", "trained": "nn.Parameter({})", "frozen": "nn.Parameter({}, requires_grad=False)"}
    return forms[spec.role].format(tensor)


def model_source(plan: Plan) -> str:
    resumes = plan.resume_after is not None
    lines = [f"t{index} = {tensor_source(spec, resumes, plan.device)}" for index, spec in enumerate(plan.tensors)]
    for index, layer in enumerate(plan.layers):
        name, arguments = layer.constructor(plan.tensors)
        name = f"nn.{name}" if name in ("Linear", "Embedding", "LayerNorm") else name
        settings = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        tensors = ", ".join(f"t{tensor}" for tensor in layer.tensors)
        module = f"{name}({tensors})" if not arguments else f"holding({name}({settings}), {tensors})"
        lines.append(f"layer{index} = {module}")
    lines.append(f"return Model({', '.join(f'layer{index}' for index in range(len(plan.layers)))})")
    return "def make_model(start):\n" + "".join(f"    {line}\n" for line in lines)

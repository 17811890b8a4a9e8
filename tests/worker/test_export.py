"""Export copies an adapter's source as it is, or fails with the cause. Each test plants one in a copy of the worker."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import SOURCE
from plans import training_plan
from stridecheck.worker.errors import Unexportable
from stridecheck.worker.export.verify import verify

ROW = 'SUBJECT = {"name": "planted", "description": "", "suites": ["sharding"]}\n'
IDLE_ENGINE = "class Engine:\n    def __init__(self, model, plan, group):\n        {}\n"

# It is right only if every one of its parts is in the script.
DEMANDING_ADAPTER = """
import os

os.environ["PLANTED_EFFECT"] = "yes"

import torch.distributed as dist

HALF = 0.5
FACTORS = []
REGISTERED = {}


def register(function):
    REGISTERED["double"] = function
    return function


@register
def never_named(value):
    return 2 * value


_ = FACTORS.append(HALF)


class Planner:
    def __call__(self, gradient):
        dist.all_reduce(gradient)
        return gradient * FACTORS[0]

    def __enter__(self):
        self.entered = True
        return self

    def __exit__(self, *error):
        return False


class Engine:
    def __init__(self, model, plan, group):
        self.model = model
        self.planner = Planner()

    def step(self, batches):
        checked = []
        assert checked.append(True) is None
        [weight] = self.model.places()
        self.model(batches[0]).backward()
        with self.planner as planner:
            if planner.entered and checked and os.environ["PLANTED_EFFECT"]:
                weight.data -= getattr(self, "by" + "_name")(planner(weight.grad))

    def by_name(self, gradient):
        return REGISTERED["double"](gradient) * HALF

    def weights(self):
        return self.model.places()


def unreached():
    return "only the worker needs this"
"""


@pytest.fixture
def worker(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(SOURCE / "harness/python/stridecheck", tmp_path / "stridecheck", ignore=ignored) / "worker"


def export(worker, adapter=None, subject="planted", **members):
    """It runs without site-packages, because export must need no PyTorch."""
    if adapter is not None:
        (worker / "subjects/planted.py").write_text(adapter + ROW)
    facts = {"subject": subject, "heading": [], "processes": 2, "tolerances": {}, "rejection": "", "last_step": 1}
    request = json.dumps({"kind": "train", "plan": training_plan(**members), "script": facts})
    command = [sys.executable, "-S", worker, "export"]
    return subprocess.run(command, input=request, capture_output=True, text=True, check=False)


def script_of(worker, *arguments, **members):
    done = export(worker, *arguments, **members)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_new_subject_and_a_new_layer_kind_take_one_file_each_and_all_their_parts_survive(worker, tmp_path):
    doubled = "class Doubled(Probe):\n    def forward(self, x):\n        return 2 * self.weight\n\n\n"
    layers = (worker / "layers.py").read_text().replace("\nLAYER_KINDS", f"\n{doubled}LAYER_KINDS")
    (worker / "layers.py").write_text(layers.replace('    "probe"', '    "doubled": Doubled,\n    "probe"'))
    layer = {"kind": "doubled", "tensors": [0], "padding_idx": None, "sparse": False}
    script = script_of(worker, DEMANDING_ADAPTER, layers=[layer])
    assert DEMANDING_ADAPTER[DEMANDING_ADAPTER.index("class Engine") :].partition("\n\n\n")[0] in script
    assert script.index('"PLANTED_EFFECT"] = ') < script.rindex("import torch.distributed as dist")
    assert "only the worker needs this" not in script
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok: rank 1, step 1 weights[0]: got tensor([-7.]), expected tensor([-7.])" in done.stdout


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        (IDLE_ENGINE.format("misspelt()"), "would use misspelt, which nothing defines"),
        ("import stridecheck.worker\n" + IDLE_ENGINE.format("pass"), "would still have `import"),
        ("from .. import model as m\n" + IDLE_ENGINE.format("m.widen(model)"), "has no modules of its own"),
        ("from ..model import widen as w\n" + IDLE_ENGINE.format("w(model)"), "renames nothing"),
        ("from ..model import wider\n" + IDLE_ENGINE.format("wider(model)"), "does not define"),
        ("from torch import *\n" + IDLE_ENGINE.format("pass"), "hides which names it binds"),
        ("def launch(): pass\n" + IDLE_ENGINE.format("launch()"), "the name launch is both"),
        ("import deepspeed.comm as dist\n" + IDLE_ENGINE.format("dist.barrier()"), "the name dist is both"),
        ("def zip(): pass\n" + IDLE_ENGINE.format("zip()"), "the name zip is both"),
        ("class Engine:\n    def placements(self): pass\n", "compares only whole ones"),
        ("", "planted has no Engine"),
    ],
)
def test_what_a_script_could_not_do_is_an_error(worker, adapter, message):
    done = export(worker, adapter)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_definition_is_left_out_only_if_the_plan_rules_out_every_use(worker):
    helper = "def clip_all():\n    return 'clipped'\n"
    guarded = "if plan.clip: clip_all()"
    assert "clipped" not in script_of(worker, helper + IDLE_ENGINE.format(guarded))
    assert "clipped" in script_of(worker, helper + IDLE_ENGINE.format(guarded), clip=1.0)
    for body in (
        "if plan.clip or group: clip_all()",
        f"{guarded}\n        clip_all()",
        f"plan.clip = 1\n        {guarded}",
    ):
        assert "clipped" in script_of(worker, helper + IDLE_ENGINE.format(body)), body


def test_an_if_that_does_nothing_is_left_out_unless_that_would_change_the_function(worker):
    def has_branch(body, **members):
        return "'clipped'" in script_of(worker, IDLE_ENGINE.format(body), **members)

    idle = "if plan.clip: print('clipped')"
    assert not has_branch(f"{idle}\n        pass")
    assert has_branch(f"{idle}\n        pass", clip=1.0)
    assert has_branch("if plan.clip: word = 'clipped'\n        pass")
    assert has_branch("if print() and plan.clip: print('clipped')\n        pass")
    assert has_branch(f"{idle}\n        else: pass")
    assert has_branch(f"for _ in []:\n            {idle}")


def test_a_plain_case_gets_a_short_script_with_deepspeeds_config_as_a_literal(worker):
    script = script_of(worker, subject="deepspeed", options={"stage": 2})
    assert "'zero_optimization': {'stage': 2, 'reduce_bucket_size': 4096}" in script
    assert not [name for name in ("ZERO_OPTIONS", "class LossScale", "class Encoder", "CONTRACT") if name in script]
    assert len(script.splitlines()) < 350
    assert "def full_gradients" not in script
    assert "def full_gradients" in script_of(worker, subject="deepspeed", options={"read_gradients": True})


def test_a_script_that_does_not_compile_is_refused():
    with pytest.raises(Unexportable, match="would not compile"):
        verify("return 1\n")

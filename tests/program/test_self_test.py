"""The doctor's self-test, on Gloo. ci/slurm has a run in which every step passes."""

from conftest import Program

# Python imports this at its start. It breaks the subject's ranks in two ways, and leaves the reference alone.
BROKEN_MACHINE = """
import os, sys
if "python:self-test" in sys.orig_argv[-1]:
    import torch

    os.abort = lambda: None
    ddp = torch.nn.parallel.DistributedDataParallel
    forward = ddp.forward
    ddp.forward = lambda *arguments: 2 * forward(*arguments)
"""


def test_a_missed_fault_and_a_wrong_result_each_fail_their_own_step(stridecheck: Program) -> None:
    (stridecheck.folder / "sitecustomize.py").write_text(BROKEN_MACHINE)
    stridecheck.environment["PYTHONPATH"] = str(stridecheck.folder)
    status, report = stridecheck.report("doctor", "--self-test")
    steps = {step["name"]: step for step in report["self_test"]["steps"]}
    assert {name: step["state"] for name, step in steps.items()} == {
        "collectives": "passed",
        "wrong value": "passed",
        "crash": "failed",
        "hang": "passed",
        "training": "failed",
    }
    assert "gave match in place of crash" in steps["crash"]["text"]
    assert "gave mismatch in place of match" in steps["training"]["text"]
    assert status == 2

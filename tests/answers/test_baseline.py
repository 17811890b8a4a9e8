"""`--baseline` tells a regression from an old fault."""

import json
import signal
import sys
import time

from conftest import SOURCE

SUBJECT = """
import os

import torch.distributed as dist


def all_reduce(tensor, op=dist.ReduceOp.SUM):
    if "IS_OLD" in os.environ:
        dist.all_reduce(tensor, op)


def broadcast(tensor, src):
    pass
"""
SUBJECT_WHOSE_OLD_BROADCAST_NEVER_ENDS = f"""{SUBJECT}
import time

if "IS_OLD" in os.environ:
    def broadcast(tensor, src):
        open("old broadcast has begun", "w").close()
        time.sleep(3600)
"""
SUBJECT_WHOSE_OLD_RELEASE_ONLY_TRAINS = f"""
import os
import runpy

if "IS_OLD" in os.environ:
    Engine = runpy.run_path("{SOURCE}/tests/program/subjects/weights_only.py")["Engine"]
else:
    def broadcast(tensor, src):
        pass
"""
MODEL_THAT_THE_OLD_PYTHON_CANNOT_RUN = """
import os

import torch


def loss(module, batch):
    if "IS_OLD" in os.environ and batch.dtype == torch.bfloat16:
        raise RuntimeError("this release has no such kernel")
    return module(batch).float().square().mean() * (1 + torch.distributed.get_rank())


def build():
    return torch.nn.Linear(4, 4), lambda: torch.randn(3, 4), loss
"""


def write_old_python(folder):
    old_python = folder / "old-python"
    old_python.write_text(f'#!/bin/sh\nIS_OLD=1 exec {sys.executable} "$@"\n')
    old_python.chmod(0o755)
    return old_python


def test_only_the_fault_that_the_baseline_lacks_is_a_regression(stridecheck):
    (stridecheck.folder / "comm.py").write_text(SUBJECT)
    old_python = write_old_python(stridecheck.folder)
    arguments = ["--subject", "python:comm.py", "--baseline", old_python, "--json", "report.json"]
    done = stridecheck("run", *arguments, "--seed", 1, "--cases", 4)
    findings = json.loads((stridecheck.folder / "report.json").read_text())["findings"]
    assert done.returncode == 1
    assert {(each["operation"], each["regression"]) for each in findings} == {
        ("all_reduce", True),
        ("broadcast", False),
    }
    assert "  1. mismatch in all_reduce (no trigger), a REGRESSION" in done.stdout
    assert "baseline: it fails there too, as mismatch" in done.stdout


def test_the_time_ends_the_replays_and_new_findings_go_first(stridecheck):
    (stridecheck.folder / "comm.py").write_text(SUBJECT_WHOSE_OLD_BROADCAST_NEVER_ENDS)
    search = ["run", "--subject", "python:comm.py", "--seed", 1, "--cases", 4, "--deadline", 3600]
    stridecheck(*search, "--accept", "known.json", "--out", "first")
    known = json.loads((stridecheck.folder / "known.json").read_text())
    known["findings"] = [entry for entry in known["findings"] if "broadcast" in json.dumps(entry)]
    (stridecheck.folder / "known.json").write_text(json.dumps(known))

    old_python = write_old_python(stridecheck.folder)
    done = stridecheck(
        *search, "--known", "known.json", "--time", 30, "--baseline", old_python, "--json", "report.json"
    )

    findings = json.loads((stridecheck.folder / "report.json").read_text())["findings"]
    assert done.returncode == 1
    assert {(each["operation"], each["known"], each["regression"]) for each in findings} == {
        ("all_reduce", False, True),
        ("broadcast", True, None),
    }
    assert "WARNING: the time ran out with 1 finding not replayed under the baseline" in done.stdout


def test_an_interruption_ends_the_replays_and_keeps_the_findings(stridecheck):
    (stridecheck.folder / "comm.py").write_text(SUBJECT_WHOSE_OLD_BROADCAST_NEVER_ENDS)
    search = ["run", "--subject", "python:comm.py", "--seed", 1, "--cases", 4, "--deadline", 3600]
    old_python = write_old_python(stridecheck.folder)
    with stridecheck.start(*search, "--baseline", old_python, "--json", "report.json") as driver:
        try:
            while driver.poll() is None and not (stridecheck.folder / "old broadcast has begun").exists():
                time.sleep(0.1)
            driver.send_signal(signal.SIGINT)
            driver.communicate(timeout=60)
        finally:
            driver.kill()

    report = json.loads((stridecheck.folder / "report.json").read_text())
    assert (driver.returncode, report["interrupted"]) == (-signal.SIGINT, True)
    regressions = {each["operation"]: each["regression"] for each in report["findings"]}
    assert regressions.keys() == {"all_reduce", "broadcast"}
    assert regressions["broadcast"] is None


def test_a_suite_that_the_baseline_lacks_still_runs(stridecheck):
    (stridecheck.folder / "comm.py").write_text(SUBJECT_WHOSE_OLD_RELEASE_ONLY_TRAINS)
    old_python = write_old_python(stridecheck.folder)
    done = stridecheck("run", "--subject", "python:comm.py", "--cases", 4, "--baseline", old_python, "--verbose")
    assert done.returncode == 1
    assert "baseline: the case cannot run there: the subject lacks the suite collectives" in done.stdout


def test_a_case_that_cannot_run_under_the_baseline_is_not_marked(stridecheck):
    (stridecheck.folder / "net.py").write_text(MODEL_THAT_THE_OLD_PYTHON_CANNOT_RUN)
    stored = {"format": 1, "suite": "model", "case": {"dtype": "bfloat16"}}
    (stridecheck.folder / "case.json").write_text(json.dumps(stored))
    own_code = ["--subject", f"python:{SOURCE}/tests/program/subjects/weights_only.py", "--model", "net.py:build"]
    old_python = write_old_python(stridecheck.folder)
    done = stridecheck("replay", "case.json", *own_code, "--baseline", old_python, "--json", "report.json")
    (finding,) = json.loads((stridecheck.folder / "report.json").read_text())["findings"]
    assert (done.returncode, finding["regression"]) == (1, None)
    assert "baseline: the case cannot run there" in done.stdout
    assert "this release has no such kernel" in finding["under_baseline"]


def test_a_baseline_that_cannot_run_is_refused_before_any_case(stridecheck):
    subject = f"python:{SOURCE}/examples/python/packed_collectives.py"
    done = stridecheck("run", "--subject", subject, "--baseline", "absent/python")
    assert done.returncode == 2
    assert "under --baseline absent/python: absent/python cannot be run" in done.stderr
    assert "name another with --baseline" in done.stderr
    assert "compared" not in done.stdout

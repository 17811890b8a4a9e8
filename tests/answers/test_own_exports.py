"""Scripts for the user's own subjects and models. Each must show its fault, and pass without it."""

import json
import os
import shutil
import subprocess
import sys

from conftest import SOURCE
from scripts import run_scripts

SUBJECTS = SOURCE / "tests/program/subjects"
EXAMPLES = SOURCE / "examples/python"
RANK_DEPENDENT_MODEL = """
import torch

def loss(module, batch):
    return module(batch).square().mean() * (1 + torch.distributed.get_rank())

def build():
    return torch.nn.Linear(4, 4), lambda: torch.randn(3, 4), loss
"""
# Rank 0 is late with its verdict, because it sleeps when it goes on as one device.
LATE_RANK_0 = """
import os
import time

plain_loss = loss
was_rank_0 = False

def loss(module, batch):
    global was_rank_0
    if os.environ.get("WORLD_SIZE") == "2":
        was_rank_0 = torch.distributed.get_rank() == 0
    elif was_rank_0:
        time.sleep(1)
    return plain_loss(module, batch)
"""


def write_case(stridecheck, suite, case, **members):
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": suite, "case": case, **members}))


def write_engine(stridecheck, end_of_step):
    source = (SUBJECTS / "weights_only.py").read_text()
    next_method = "\n    def add_gradients"
    (stridecheck.folder / "engine.py").write_text(source.replace(next_method, f"        {end_of_step}\n{next_method}"))


def export_and_run(stridecheck, *arguments):
    """The exit status of the script for case.json, and what it printed."""
    script = stridecheck.folder / "script.py"
    script.write_text(stridecheck("export", "case.json", *arguments).stdout)
    (status,), (log,) = run_scripts([script], preload=("torch._dynamo",))
    return status, log


def test_the_report_has_a_script_that_sees_two_percent_in_bfloat16(stridecheck):
    case = {
        "dtype": "bfloat16",
        "accumulation": 2,
        "learning_rate": 4,
        "steps": [{"loss_factor": 2.0**-8}, {"loss_factor": 4096}],
    }
    write_case(stridecheck, "model", case, verdict="mismatch", trigger=["bfloat16"])
    shutil.copy(SUBJECTS / "nets.py", stridecheck.folder)
    (stridecheck.folder / "net.py").write_text("from nets import mlp as build\n")
    stridecheck.environment["FAULT"] = "factor:1.02:2.weight"
    done = stridecheck(
        "export", "case.json", "--subject", f"python:{SUBJECTS}/weights_only.py", "--model", "net.py:build", "--report"
    )
    assert done.returncode == 0, done.stderr
    for part in ("## Versions\n\n- Python ", "`bfloat16`", "2.weight", "The first difference: step "):
        assert part in done.stdout
    (stridecheck.folder / "nets.py").unlink()
    script = done.stdout.partition("````python\n")[2].removesuffix("````\n")
    paths = [stridecheck.folder / "faulty.py", stridecheck.folder / "mended.py"]
    paths[0].write_text(f"import os; os.environ['FAULT'] = 'factor:1.02:2.weight'\n{script}")
    paths[1].write_text(script)
    statuses, logs = run_scripts(paths, preload=("torch._dynamo",))
    assert statuses == [1, 0], logs
    assert "WRONG: rank" in logs[0]
    assert "ok: rank" in logs[1]


def test_a_script_shows_a_wrong_count_of_steps_without_loss_scaling(stridecheck):
    write_engine(stridecheck, end_of_step='return {"optimizer_steps": int(os.environ["COUNT"])}')
    stridecheck.environment["COUNT"] = "2"
    generated = {"operation": "train", "layers": [{"kind": "linear"}]}
    paths = []
    for suite, case, model in (("sharding", generated, []), ("model", {}, ["--model", f"{SUBJECTS}/nets.py:mlp"])):
        write_case(stridecheck, suite, case, verdict="mismatch")
        script = stridecheck("export", "case.json", "--subject", "python:engine.py", *model).stdout
        for count in (2, 1):
            paths.append(stridecheck.folder / f"{suite}_{count}.py")
            paths[-1].write_text(f"import os; os.environ['COUNT'] = '{count}'\n{script}")
    statuses, logs = run_scripts(paths, preload=("torch._dynamo",))
    assert statuses == [1, 0, 1, 0], logs
    assert all("WRONG: rank" in log and "optimizer_steps" in log for log in logs[::2])


def test_a_script_reads_the_key_that_trainers_use_for_the_norm(stridecheck):
    write_engine(stridecheck, end_of_step='return {"grad_norm": 1e9}')
    write_case(stridecheck, "sharding", {"operation": "train", "layers": [{"kind": "linear"}]}, verdict="mismatch")
    status, log = export_and_run(stridecheck, "--subject", "python:engine.py")
    assert status == 1, log
    assert "WRONG: rank 0, step 1 gradient_norm" in log


def test_a_script_checks_a_loss_that_is_one_number(stridecheck):
    subject = f"python:{SUBJECTS}/own_keys.py"
    generated = {"operation": "train", "layers": [{"kind": "linear"}], "accumulation": 3}
    write_case(stridecheck, "sharding", {**generated, "engine": {"report": "wrong_loss"}}, verdict="mismatch")
    script = stridecheck("export", "case.json", "--subject", subject).stdout
    script = f"import sys; sys.path.append('{SOURCE}/harness/python')\n{script}"
    paths = []
    for report in ("wrong_loss", "mean", "last", "mean_of_ranks"):
        paths.append(stridecheck.folder / f"{report}.py")
        paths[-1].write_text(script.replace('self.plan.options["report"]', repr(report)))
    statuses, logs = run_scripts(paths, preload=("torch._dynamo",))
    assert statuses == [1, 0, 0, 0], logs
    assert "step 1 loss[0]" in next(line for line in logs[0].splitlines() if line.startswith("WRONG"))


def test_spawned_ranks_leave_no_copies_of_own_files_behind(stridecheck):
    write_case(stridecheck, "model", {})
    script = stridecheck("export", "case.json", "--subject", "ddp", "--model", f"{SUBJECTS}/nets.py:mlp").stdout
    assert '"fork"' in script
    (stridecheck.folder / "script.py").write_text(script.replace('"fork"', '"spawn"'))
    temporary = stridecheck.folder / "temporary"
    temporary.mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    subprocess.run([sys.executable, stridecheck.folder / "script.py"], env=environment, timeout=300, check=True)
    assert list(temporary.rglob("nets.py")) == []


def test_a_buffer_that_the_data_moves_gets_a_warning_and_does_not_fail_the_script_of_a_right_engine(stridecheck):
    write_case(stridecheck, "model", {"accumulation": 2, "learning_rate": 0.5, "steps": [{}, {}]})
    own_code = ("--subject", f"python:{SUBJECTS}/weights_only.py", "--model", f"{SUBJECTS}/nets.py:with_moving_buffer")
    done = stridecheck("replay", "case.json", *own_code)
    assert done.returncode == 0
    assert "WARNING: the model computes with a buffer that its data moves" in done.stdout
    status, log = export_and_run(stridecheck, *own_code)
    assert status == 0, log
    assert "ok: rank 1, step 2" in log


def test_a_script_shows_a_model_that_goes_wrong_on_one_rank(stridecheck):
    (stridecheck.folder / "net.py").write_text(RANK_DEPENDENT_MODEL)
    write_case(stridecheck, "model", {}, verdict="mismatch")
    script = stridecheck("export", "case.json", "--subject", "ddp", "--model", "net.py:build").stdout
    paths = [stridecheck.folder / "faulty.py", stridecheck.folder / "mended.py"]
    paths[0].write_text(script)
    paths[1].write_text(script.replace("1 + torch.distributed.get_rank()", "1"))
    statuses, logs = run_scripts(paths, preload=("torch._dynamo",))
    assert statuses == [1, 0], logs
    assert "WRONG: rank" in logs[0]


def test_a_script_waits_for_the_verdict_of_a_late_rank(stridecheck):
    (stridecheck.folder / "net.py").write_text(RANK_DEPENDENT_MODEL + LATE_RANK_0)
    write_case(stridecheck, "model", {}, verdict="mismatch")
    status, log = export_and_run(stridecheck, "--subject", "ddp", "--model", "net.py:build")
    assert status == 1, log
    assert "rank 0, step 1" in log
    assert "WRONG: rank 1, step 1" in log


def test_a_script_fails_if_its_ranks_exit_0_in_a_step(stridecheck):
    write_engine(stridecheck, end_of_step="raise SystemExit(0)")
    write_case(stridecheck, "sharding", {"operation": "train", "layers": [{"kind": "linear"}]}, verdict="crash")
    status, log = export_and_run(stridecheck, "--subject", "python:engine.py")
    assert status == 1, log
    assert "not every rank finished its check and was right: [False, False]" in log


def test_an_engine_that_reports_pieces_has_a_script(stridecheck):
    write_case(
        stridecheck,
        "parallel",
        {"operation": "transformer", "mesh": {"tp": 2}, "model": {"inner_width": 4, "key_value_heads": 2}},
    )
    script = stridecheck("export", "case.json", "--subject", f"python:{EXAMPLES}/split_mlp.py").stdout
    paths = [stridecheck.folder / "right.py", stridecheck.folder / "wrong.py"]
    assert "output: summed(output, tp)" in script
    paths[0].write_text(script)
    paths[1].write_text(script.replace("output: summed(output, tp)", "output: output"))
    statuses, logs = run_scripts(paths, preload=("torch._dynamo",))
    assert statuses == [0, 1], logs
    assert "WRONG: rank" in logs[1]


def test_own_code_is_never_loaded_unasked(stridecheck):
    write_case(stridecheck, "model", {}, subject="python:evil.py")
    assert "never makes the program load code" in stridecheck("export", "case.json").stderr
    assert "pass it to --model" in stridecheck("export", "case.json", "--subject", "ddp").stderr

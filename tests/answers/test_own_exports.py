"""Scripts for the user's own subjects and models. Each must show its fault, and pass without it."""

import json
import shutil

from conftest import SOURCE
from scripts import run_scripts

SUBJECTS = SOURCE / "tests/program/subjects"
EXAMPLES = SOURCE / "examples/python"


def write_case(stridecheck, suite, case, **members):
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": suite, "case": case, **members}))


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

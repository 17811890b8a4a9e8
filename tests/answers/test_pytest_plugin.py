"""The Python API, as a user's tests call it under the plugin."""

import json
import shutil
import subprocess
import sys
import venv
from xml.etree import ElementTree

import pytest
from conftest import BUILD, SOURCE, Program

TESTS = """
import sys

import pytest
import stridecheck

INPUT = {"name": "x", "dims": "rows", "placements": {"tp": {"kind": "sharded"}}}
SIGNATURE = {"inputs": [INPUT], "outputs": [{"name": "y"}]}


def total(x):
    return x.sum()


def total_of_own_rows(mesh, x):
    return x.sum()


def test_no_pytorch_is_loaded():
    assert "torch" not in sys.modules


def test_options_win():
    report = stridecheck.check("safe", seed=1, time=500)
    assert (report.passed, report.seed, report.cases) == (True, 7, 5)


def test_sharded():
    stridecheck.check_sharded(total_of_own_rows, total, SIGNATURE)


def test_mistakes():
    with pytest.raises(stridecheck.SetupError, match='did you mean "gloo"'):
        stridecheck.check("glo")
    with pytest.raises(stridecheck.SetupError, match="top level"):
        stridecheck.check("ddp", model=lambda: None)
    with pytest.raises(TypeError, match="there is no option 'seeds'"):
        stridecheck.check("safe", seeds=1)
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    program = Program(tmp_path_factory.mktemp("plugin"))
    folder = program.folder
    (folder / "test_mine.py").write_text(TESTS)
    (folder / "stridecheck_cases").mkdir()
    gaps = json.loads((SOURCE / "properties/regressions/gloo-all-reduce-gaps.json").read_text())
    for name, subject in {"fails": "gloo", "passes": "safe"}.items():
        (folder / f"stridecheck_cases/{name}.json").write_text(json.dumps(gaps | {"subject": subject}))
    shutil.copy(SOURCE / "properties/findings/nccl-strides.json", folder / "stridecheck_cases/gpu.json")
    (folder / "other.json").write_text("{}")
    command = [sys.executable, "-m", "pytest", "-p", "stridecheck.pytest_plugin", "--junitxml", "result.xml"]
    command += ["--stridecheck-seed", "7", "--stridecheck-cases", "5"]
    variables = {"STRIDECHECK_DRIVER": str(BUILD / "bin/stridecheck"), "PYTHONPATH": str(SOURCE / "harness/python")}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    subprocess.run(command, cwd=folder, env=program.environment | variables, capture_output=True, check=False)
    cases = ElementTree.parse(folder / "result.xml").findall(".//testcase")
    return program, {f"{case.get('classname')} {case.get('name')}": list(case) for case in cases}


def test_each_test_and_case_file_has_its_outcome(session):
    assert {name: [part.tag for part in parts] for name, parts in session[1].items()} == {
        "stridecheck_cases.fails.json replay": ["failure"],
        "stridecheck_cases.gpu.json replay": ["skipped"],
        "stridecheck_cases.passes.json replay": [],
        "test_mine test_no_pytorch_is_loaded": [],
        "test_mine test_options_win": [],
        "test_mine test_sharded": ["failure"],
        "test_mine test_mistakes": [],
    }


def test_a_failure_reads_like_an_assertions_and_its_case_can_be_exported(session):
    program, outcomes = session
    [failure] = outcomes["test_mine test_sharded"]
    assert "CheckFailed: mismatch in total_of_own_rows: rank " in failure.get("message")
    assert "api.py" not in failure.text
    [case] = program.folder.glob("stridecheck-out/*.json")
    [subject] = program.folder.glob("stridecheck-out/subjects/*.py")
    program.environment["PYTHONPATH"] = str(SOURCE / "harness/python")
    (program.folder / "script.py").write_text(program("export", case, "--subject", f"python:{subject}").stdout)
    options = {"cwd": program.folder, "env": program.environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "script.py"], **options, check=False)
    assert done.returncode == 1
    assert "WRONG: rank" in done.stdout


def run_as_users_script(stridecheck, text, python=sys.executable):
    (stridecheck.folder / "mine.py").write_text(text)
    variables = {"STRIDECHECK_DRIVER": str(BUILD / "bin/stridecheck"), "PYTHONPATH": str(SOURCE / "harness/python")}
    options = {"cwd": stridecheck.folder, "env": stridecheck.environment | variables, "timeout": 120}
    return subprocess.run([python, "mine.py"], **options, capture_output=True, text=True, check=False)


def test_a_script_that_its_own_ranks_would_start_again_is_told_to_guard_its_check(stridecheck):
    done = run_as_users_script(stridecheck, "import stridecheck\nstridecheck.check(__file__, cases=1)\n")
    assert done.returncode == 1
    assert 'under `if __name__ == "__main__":`' in done.stderr


def test_an_editable_install_is_kept_from_another_python_and_the_callers_folders_are_not(stridecheck):
    folder = stridecheck.folder
    venv.create(folder / "venv", symlinks=True)
    (folder / "checkout").mkdir()
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "editable.pth").write_text(str(folder / "checkout"))
    text = "import sys, stridecheck.api\nprint(*stridecheck.api.folders_of_caller())\nprint(*sys.path)\n"
    passed_on, whole_path = run_as_users_script(stridecheck, text, folder / "venv/bin/python").stdout.splitlines()
    assert str(folder / "checkout") in whole_path.split()
    assert passed_on.split() == [str(folder), str(SOURCE / "harness/python")]

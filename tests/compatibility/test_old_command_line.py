"""Every command, option, variable and exit status that release 0.1 documented is still there."""

import json
import sys

import pytest
from frozen_cases import SUBJECTS

TRAINING = {"sharding", "offload", "loss-scaling", "embedding", "checkpoint"}
SUITES_BY_SUBJECT = {
    **dict.fromkeys(["gloo", "nccl", "nccl-raw", "safe"], frozenset({"collectives"})),
    **dict.fromkeys(["libtorch", "ddp", "fsdp2", "deepspeed"], TRAINING),
    "tensor-parallel": {"embedding"},
}


def write_case(stridecheck, name, **case):
    file = {
        "format": 1,
        "suite": "collectives",
        "subject": "gloo",
        "case": {"operation": "all_reduce", "shape": [3], **case},
    }
    (stridecheck.folder / name).write_text(json.dumps(file))
    return name


def test_run_takes_all_its_options_together(stridecheck):
    options = """--suite collectives --suite offload --subject safe --subject libtorch --world 3 --device cpu --seed 5
        --cases 8 --time 200 --deadline 30 --known none --accept known.json --strict --require-gpus 0 --out cases
        --no-saved --json report.json --junit report.xml --html report.html --shard 1/2 --quiet"""
    done = stridecheck("run", *options.split(), "--python", sys.executable)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads((stridecheck.folder / "report.json").read_text())
    assert {(run["suite"], run["subject"], run["world"], run["seed"], run["cases"]) for run in report["runs"]} == {
        ("collectives", "safe", 3, 5, 4),
        ("offload", "libtorch", 3, 5, 4),
    }
    for name in ("known.json", "report.xml", "report.html"):
        assert (stridecheck.folder / name).stat().st_size > 0


def test_replay_has_three_exit_statuses(stridecheck):
    refused = write_case(stridecheck, "refused.json", dtype="int16")
    assert stridecheck("replay", refused).returncode == 0
    assert stridecheck("replay", refused, "--strict").returncode == 1
    assert stridecheck("replay", "absent.json").returncode == 2


def test_export_takes_a_subject_a_device_and_a_folder(stridecheck):
    files = [write_case(stridecheck, name) for name in ("first.json", "second.json")]
    done = stridecheck("export", *files, "--subject", "nccl", "--device", "cuda", "--out", "scripts")
    assert done.returncode == 0, done.stderr
    for name in ("first.py", "second.py"):
        assert "nccl" in (stridecheck.folder / "scripts" / name).read_text()


def test_list_has_every_subject_with_its_suites(stridecheck):
    _, listed = stridecheck.report("list")
    assert {suite["name"] for suite in listed["suites"]} >= TRAINING | {"collectives", "model"}
    suites = {subject["name"]: set(subject["suites"]) for subject in listed["subjects"]}
    for subject, expected in SUITES_BY_SUBJECT.items():
        assert suites[subject] >= expected


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_the_program_describes_itself(stridecheck, option):
    done = stridecheck(option)
    assert done.returncode == 0
    assert done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--subject", "safe", "--large", 1], "need a GPU"),
        (["--subject", "ddp", "--config", "ds_config.json"], "--subject deepspeed"),
        (["--subject", "safe", "--model", f"{SUBJECTS / 'net.py'}:build"], "needs an engine"),
        (["--subject", "deepspeed", "--own-optimizers", "--python", "absent-python"], "absent-python"),
    ],
    ids=["large", "config", "model", "own-optimizers"],
)
def test_costly_options_are_understood(stridecheck, arguments, message):
    """Each command has a mistake that the program can name only after it has accepted the option."""
    done = stridecheck("run", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_variable_chooses_the_python(stridecheck):
    stridecheck.environment["STRIDECHECK_PYTHON"] = "absent-python"
    done = stridecheck("run", "--subject", "ddp")
    assert done.returncode == 2
    assert "absent-python" in done.stderr


def test_a_variable_makes_the_program_ignore_its_launcher(stridecheck):
    launched = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    stridecheck.environment |= launched | {"STRIDECHECK_JOIN_TIME": "1", "STRIDECHECK_LAUNCHER": "none"}
    status, report = stridecheck.report("replay", write_case(stridecheck, "case.json"))
    assert (status, report["cases"]) == (0, 1)


def test_a_variable_chooses_the_network_interface(stridecheck):
    case = write_case(stridecheck, "case.json")
    stridecheck.environment["GLOO_SOCKET_IFNAME"] = "lo"
    assert stridecheck("replay", case).returncode == 0
    stridecheck.environment["GLOO_SOCKET_IFNAME"] = "absent0"
    assert stridecheck("replay", case).returncode == 2

"""Every stored case of release 0.1 still opens, and still gives its verdict."""

import importlib.util
import json
import os

import pytest
from conftest import SOURCE, Program
from frozen_cases import SUBJECTS, cases_on, groups_on

# The verdicts hold for these versions. Another version may have mended a fault, or may fail in another way.
VERSIONS = {"cpu": {"torch": "2.13", "deepspeed": "0.20.3"}, "cuda": {"torch": "2.11", "deepspeed": "0.20.3"}}

# These subjects are stridecheck's own, so their verdicts hold for every version.
CONTROLS = {"libtorch", "safe"}

# A case file never makes the program load code, so these groups name their code on the command line.
OWN_CODE = {
    "model": ["--model", f"{SUBJECTS / 'net.py'}:build"],
    "packed-collectives": ["--subject", f"python:{SOURCE / 'examples/python/packed_collectives.py'}"],
}


def require_packages(group):
    if group == "deepspeed" and not importlib.util.find_spec("deepspeed"):
        pytest.skip("DeepSpeed is not installed; ci/test installs it")


def other_versions(report, device):
    """Returns the tested packages whose version is not the one that the verdicts hold for."""
    tested = report["runs"][0]["versions"] or {"torch": report["machine"]["libtorch"]}
    return {
        package: tested[package]
        for package, version in VERSIONS[device].items()
        if package in tested and not f"{tested[package].split('+')[0]}.".startswith(f"{version}.")
    }


def cases_to_replay(device, group):
    return [case for case in cases_on(device, group) if not case.is_a_present_regression_case()]


def check_verdicts(stridecheck, group, device):
    require_packages(group)
    cases = cases_to_replay(device, group)
    files = [case.write(stridecheck.folder) for case in cases]
    with stridecheck.start("replay", *files, "--device", device, *OWN_CODE.get(group, []), "--json", "-") as process:
        try:
            out, err = process.communicate(timeout=1200)  # Fresh ranks take seconds each on a shared GPU.
        finally:
            process.kill()
    assert process.returncode in (0, 1), err
    report = json.loads(out)

    got = {replay["case_file"]: replay["verdict"] for run in report["runs"] for replay in run["replays"]}
    assert got.keys() == set(files)
    changed = [
        f"{case.origin} gives {got[case.file_name]}, not {case.verdicts[device]}"
        for case in cases
        if got[case.file_name] != case.verdicts[device]
    ]
    if changed and group not in CONTROLS and (others := other_versions(report, device)):
        pytest.skip(f"the verdicts are for {VERSIONS[device]}, and with {others}: {'; '.join(changed)}")
    assert not changed, "\n".join(changed)


def with_gpus_in_sight(program):
    """The program of the other tests sees no GPU. This one sees those that its caller sees."""
    del program.environment["CUDA_VISIBLE_DEVICES"]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        program.environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
    return program


@pytest.fixture(scope="module")
def gpu_count(tmp_path_factory):
    _, examined = with_gpus_in_sight(Program(tmp_path_factory.mktemp("doctor"))).report("doctor")
    return examined["machine"]["gpus"]


@pytest.mark.parametrize("group", [group for group in groups_on("cpu") if cases_to_replay("cpu", group)])
def test_verdicts_on_the_cpu(stridecheck, group):
    check_verdicts(stridecheck, group, "cpu")


@pytest.mark.parametrize("group", [group for group in groups_on("cuda") if cases_to_replay("cuda", group)])
def test_verdicts_on_a_gpu(stridecheck, gpu_count, group):
    if gpu_count == 0:
        pytest.skip("there is no GPU, or this build has no NCCL")
    check_verdicts(with_gpus_in_sight(stridecheck), group, "cuda")


@pytest.mark.parametrize("group", groups_on("cuda"))
def test_cases_for_cuda_open_on_any_machine(stridecheck, group):
    require_packages(group)
    cases = cases_on("cuda", group)
    files = [case.write(stridecheck.folder) for case in cases]
    # The program looks for a GPU before it reads a file's "case", but it reads those of a known list at once.
    entries = [
        {key: case.file[key] for key in ("suite", "subject", "case")}
        | {"backend": "nccl", "device": "cuda", "verdict": "mismatch", "trigger": []}
        for case in cases
    ]
    (stridecheck.folder / "known.json").write_text(json.dumps({"format": 1, "findings": entries}))
    done = stridecheck("replay", *files, "--device", "cuda", "--known", "known.json", *OWN_CODE.get(group, []))
    assert done.returncode == 2
    assert "needs a GPU" in done.stderr

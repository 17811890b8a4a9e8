"""What a Python user gets from the wheel, in a virtual environment that has no other part of stridecheck."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest
from conftest import BUILD, SOURCE
from wheels import built_wheel, install_wheel, site_packages

VERSION = re.search(r'version = "(.*)"', (SOURCE / "include/stridecheck/version.hpp").read_text())[1]
STRIDES = SOURCE / "properties/findings/gloo-strides.json"


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel") / "with a space")


@pytest.fixture
def run(tmp_path):
    def run(*command, status=0, path="/usr/bin:/bin"):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("STRIDECHECK_")}
        environment |= {"PATH": path, "CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_the_wheel_is_small_serves_every_python_and_requires_nothing():
    wheel = built_wheel()
    assert wheel.name.startswith(f"stridecheck-{VERSION}-py3-none-")
    assert wheel.stat().st_size < 15_000_000
    with zipfile.ZipFile(wheel) as archive:
        assert "Requires-Dist" not in archive.read(f"stridecheck-{VERSION}.dist-info/METADATA").decode()
        files = [name for name in archive.namelist() if ".dist-info/" not in name]
    assert [name for name in sorted(files) if not name.endswith(".py")] == [
        "stridecheck/bin/stridecheck",
        "stridecheck/py.typed",
    ]


def test_the_driver_needs_only_glibc_and_is_stripped(commands, run):
    driver = site_packages(commands.parent) / "stridecheck/bin/stridecheck"
    description = run("readelf", "--dynamic", "--sections", driver)
    needed = re.findall(r"Shared library: \[(.*?)\]", description)
    assert "libc.so.6" in needed
    assert [name for name in needed if not re.match(r"lib(c|m|dl|rt|pthread)\.so|ld-linux", name)] == []
    assert not re.search(r"RPATH|RUNPATH|\.symtab", description)


def test_the_command_the_module_and_the_package_have_one_version(commands, run):
    assert run(commands / "stridecheck", "--version").strip() == VERSION
    assert run(commands / "python", "-m", "stridecheck", "--version").strip() == VERSION
    assert run(commands / "python", "-c", "import stridecheck; print(stridecheck.__version__)").strip() == VERSION


def test_a_fault_of_gloo_is_found_reported_replayed_and_exported(commands, run, tmp_path):
    arguments = "run --subject gloo --known none --cases 3 --seed 1 --json r.json --junit r.xml --html r.html".split()
    output = run(commands / "python", "-m", "stridecheck", *arguments, status=1)
    findings = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert findings
    assert ElementTree.parse(tmp_path / "r.xml").findall(".//failure")
    assert findings[0]["operation"] in (tmp_path / "r.html").read_text()

    replay = shlex.split(re.search(r"replay: (.*)", output)[1])
    assert replay[0] == str(commands / "stridecheck")
    run(*replay, status=1)

    run(commands / "stridecheck", "export", STRIDES, "--out", "scripts")
    assert "WRONG" in run(commands / "python", "scripts/gloo-strides.py", status=1)


def test_the_replay_line_has_no_folder_if_the_command_is_on_the_path(commands, run):
    output = run("stridecheck", "replay", STRIDES, "--known", "none", status=1, path=f"{commands}:/usr/bin:/bin")
    assert "replay: stridecheck replay " in output


def test_ddp_is_compared_and_the_shipped_lists_apply(commands, run, tmp_path):
    output = run(
        commands / "stridecheck", *"run --subject ddp --suite sharding --cases 6 --seed 1 --json r.json".split()
    )
    assert "known finding" in output
    assert json.loads((tmp_path / "r.json").read_text())["verdicts"]["match"] > 0


def test_a_subject_in_cpp_says_how_to_get_it(commands, run):
    assert "ci/quickstart" in run(commands / "stridecheck", "run", "--subject", "safe", status=2)


def test_without_pytorch_it_says_how_to_install_it(tmp_path, run):
    commands = install_wheel(tmp_path / "bare", with_torch=False)
    output = run(commands / "stridecheck", "run", "--subject", "ddp", status=2, path=str(commands))
    assert f"{commands / 'python'} -m pip install torch" in output


def test_another_python_sees_none_of_the_packages_beside_the_wheel(tmp_path, run):
    commands = install_wheel(tmp_path / "other", with_torch=False)
    (site_packages(commands.parent) / "torch.py").write_text("raise SystemExit('this is the wrong PyTorch')")
    output = run(commands / "stridecheck", "replay", STRIDES, "--known", "none", "--python", sys.executable, status=1)
    assert "FAILED: 1 case" in output


def test_a_lost_driver_is_named_with_the_remedy(tmp_path, run):
    commands = install_wheel(tmp_path / "damaged", with_torch=False)
    (site_packages(commands.parent) / "stridecheck/bin/stridecheck").unlink()
    assert "--force-reinstall" in run(commands / "stridecheck", "list", status=2)


def test_both_editions_list_the_same_suites(commands, run, tmp_path):
    def suites(program):
        run(program, "list", "--json", "list.json", "--python", sys.executable)
        return json.loads((tmp_path / "list.json").read_text())["suites"]

    assert suites(commands / "stridecheck") == suites(BUILD / "bin/stridecheck")

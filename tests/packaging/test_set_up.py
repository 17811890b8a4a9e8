"""Where the scripts and pip take the C++ libraries from. A script stands in for conda, so no network is needed."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest
from conftest import SOURCE, cached

CMAKE = cached("CMAKE_COMMAND")
# By its name on conda-forge: a library's CMake package, target and header, and a version that is new enough.
LIBRARIES = {
    "catch2": ("Catch2", "Catch2::Catch2", "catch2/catch_test_macros.hpp", "3.0"),
    "rapidcheck": ("rapidcheck", "rapidcheck", "rapidcheck.h", "0"),
    "nlohmann_json": ("nlohmann_json", "nlohmann_json::nlohmann_json", "nlohmann/json.hpp", "3.11"),
    "cli11": ("CLI11", "CLI11::CLI11", "CLI/CLI.hpp", "2.1"),
}
SMALL_RAPIDCHECK = """
namespace rc { struct Random { Random(int); }; struct Drawn { int value(); };
struct Gen { int operator*(); Drawn operator()(Random, int); };
namespace gen { Gen inRange(int, int); Gen exec(auto) { return {}; } } }
"""


def put_library(prefix, name, version=None, text=SMALL_RAPIDCHECK):
    """Writes as much of a library as CMake needs to find it."""
    package, target, header, enough = LIBRARIES[name]
    (prefix / "include" / header).parent.mkdir(parents=True, exist_ok=True)
    (prefix / "include" / header).write_text(text)
    folder = prefix / "share/cmake" / package
    folder.mkdir(parents=True)
    (folder / f"{package}Config.cmake").write_text(
        f"if(NOT TARGET {target})\n"
        f"  add_library({target} INTERFACE IMPORTED)\n"
        f"  target_include_directories({target} INTERFACE ${{CMAKE_CURRENT_LIST_DIR}}/../../../include)\n"
        "endif()\n"
    )
    (folder / f"{package}ConfigVersion.cmake").write_text(
        f"set(PACKAGE_VERSION {version or enough})\n"
        "if(PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION)\n"
        "  set(PACKAGE_VERSION_COMPATIBLE TRUE)\n"
        "endif()\n"
    )


class Machine:
    """A fresh clone, on a machine where CMake finds packages in the folder `system` and nowhere else."""

    def __init__(self, folder):
        self.folder, self.system, self.clone = folder, folder / "system", folder / "clone"
        shutil.copytree(SOURCE, self.clone, ignore=shutil.ignore_patterns(".*", "build*", "dist", "stridecheck-out"))
        (folder / "bin").mkdir()
        (folder / "bin/cmake").symlink_to(CMAKE)
        (folder / "toolchain.cmake").write_text(
            f"set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)\nset(CMAKE_FIND_ROOT_PATH {folder})\n"
        )
        self.give_conda("exit 1")

    def give_conda(self, action):
        """It notes its arguments. In `action`, $5 is the prefix to fill."""
        conda = self.folder / "bin/micromamba"
        conda.write_text(f'#!/bin/sh\necho "$@" >>{shlex.quote(str(self.folder / "asked"))}\n{action}\n')
        conda.chmod(0o755)

    def asked_of_conda(self):
        record = self.folder / "asked"
        return record.read_text().partition("--channel conda-forge")[2].split() if record.exists() else []

    def run(self, *command, status=0):
        environment = {
            "PATH": f"{self.folder / 'bin'}:{os.defpath}",
            "CXX": cached("CMAKE_CXX_COMPILER"),
            "CMAKE_PREFIX_PATH": str(self.system),
            "CMAKE_TOOLCHAIN_FILE": str(self.folder / "toolchain.cmake"),
        }
        done = subprocess.run(command, cwd=self.clone, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def find_libraries(self, status=0):
        script = 'set -euo pipefail; source ci/environment.sh; find_libraries; echo "in ${library_prefixes[*]}."'
        return self.run("bash", "-c", script, status=status)

    def configure_wheel(self, *options, status=0):
        options = ("-DSTRIDECHECK_WHEEL=ON", f"-DPython_EXECUTABLE={sys.executable}", *options)
        return self.run(CMAKE, "-S", ".", "-B", self.folder / "build", *options, status=status)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_the_scripts_ask_for_no_conda_if_the_system_has_the_libraries(machine):
    for name in LIBRARIES:
        put_library(machine.system, name)
    assert machine.find_libraries() == f"in {machine.system}."
    assert machine.asked_of_conda() == []
    assert not (machine.clone / ".deps").exists()


def test_the_scripts_ask_conda_for_what_is_missing_or_too_old(machine):
    put_library(machine.system, "cli11")
    put_library(machine.system, "catch2", version="2.13")
    put_library(machine.system, "rapidcheck", text="#error This copy does not compile as C++20.\n")
    machine.give_conda('mkdir -p "$5"')
    assert machine.find_libraries().endswith(f"in {machine.clone / '.deps/libraries'} {machine.system}.")
    assert machine.asked_of_conda() == "catch2=3 rapidcheck nlohmann_json=3 gtest cmake ninja ccache".split()


def test_the_scripts_name_the_remedy_if_conda_fails(machine):
    assert "CMAKE_PREFIX_PATH" in machine.find_libraries(status=2)


def test_the_wheel_needs_two_libraries_and_takes_them_from_the_system(machine):
    put_library(machine.system, "nlohmann_json")
    put_library(machine.system, "cli11")
    machine.configure_wheel()
    assert machine.asked_of_conda() == []


def test_the_wheel_fetches_what_is_missing_and_writes_nothing_in_the_clone(machine):
    put_library(machine.system, "nlohmann_json")
    put_library(machine.folder / "offered", "cli11")
    machine.give_conda(f'mkdir -p "$5" && cp -r {machine.folder}/offered/. "$5"')
    before = sorted(machine.clone.rglob("*"))
    machine.configure_wheel()
    assert machine.asked_of_conda() == ["cli11=2"]
    assert sorted(machine.clone.rglob("*")) == before


def test_a_failed_fetch_names_the_cause_and_the_remedy(machine):
    machine.give_conda("echo the network is down >&2; exit 1")
    output = machine.configure_wheel(status=1)
    assert "needs nlohmann_json=3 and cli11=2" in output
    assert "the network is down" in output
    assert "apt install" in output


def test_an_editable_install_is_refused_with_the_remedy(machine):
    assert "without -e" in machine.configure_wheel("-DSKBUILD_STATE=editable", status=1)


def check_includes(folder, header, line):
    (folder / header).parent.mkdir(exist_ok=True)
    (folder / header).write_text(f"#pragma once\n{line}\n")
    return subprocess.run([SOURCE / "ci/includes", folder], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("header", "line", "complaint"),
    [
        ("search/a.hpp", "#include <stridecheck/judge/b.hpp>", "search/a.hpp:2 includes judge/b.hpp"),
        ("search/a.hpp", '#include "../run/b.hpp"', "search/a.hpp:2 includes run/b.hpp"),
        ("suites/a.hpp", "#include <stridecheck/safe.hpp>", "suites/a.hpp:2 includes safe.hpp"),
        ("new/a.hpp", "#include <stridecheck/support/b.hpp>", "new/a.hpp is in no layer"),
    ],
)
def test_an_include_that_points_up_is_named(tmp_path, header, line, complaint):
    assert check_includes(tmp_path, "judge/good.hpp", "#include <stridecheck/search/b.hpp>").returncode == 0
    done = check_includes(tmp_path, header, line)
    assert done.returncode == 1
    assert complaint in done.stderr

"""Another project uses stridecheck in each way that CMake has. The slow builds each take another compiler."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from conftest import BUILD, SOURCE, TESTBED, cached, require, require_namespaces

CMAKE = Path(cached("CMAKE_COMMAND"))
LIBRARIES = f"-DCMAKE_PREFIX_PATH={cached('CMAKE_PREFIX_PATH')}"
TORCH = f"-DSTRIDECHECK_TORCH_DIR={cached('STRIDECHECK_TORCH_DIR')}"


def run(*command, status=0, **options):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def consume(folder, *options, uses):
    """Builds and tests the consumer, which must get no test, flag, warning or installed file from stridecheck.

    It uses the "core" alone, or also all the "headers", or also the "compiled" library. Returns the build's output.
    """
    tests, source_files = {"core": (1, 1), "headers": (2, 3), "compiled": (2, 2)}[uses]
    source, build = folder / "consumer", folder / "build"
    shutil.copytree(Path(__file__).parent / "consumer", source)
    headers = sorted(path.relative_to(SOURCE / "include") for path in SOURCE.glob("include/**/*.hpp"))
    includes = "".join(f"#include <{header}>\n" for header in headers)
    (source / "everything.cpp").write_text(includes)
    example = (SOURCE / "examples/catch2_subject.cpp").read_text()
    (source / "subject.cpp").write_text(includes + example)
    (source / "example.cpp").write_text(example)
    options = (f"-DUSES={uses}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options)
    output = run(CMAKE, "-S", source, "-B", build, *options) + run(CMAKE, "--build", build)
    assert not re.search("warning", output, re.IGNORECASE), output
    assert f"out of {tests}" in run(CMAKE.with_name("ctest"), "--output-on-failure", cwd=build)
    run(CMAKE, "--install", build, "--prefix", folder / "theirs")
    assert not (folder / "theirs").exists()
    commands = json.loads((build / "compile_commands.json").read_text())
    assert len(commands) == source_files
    assert bool(list(build.rglob("libstridecheck_compiled*"))) == (uses == "compiled")
    (core,) = (entry["command"] for entry in commands if "core_only" in entry["file"])
    assert not re.search(r" -(D|O|f|Wshadow)", core), core
    assert not re.search("torch|cuda", run("ldd", build / "core_only").replace(str(folder), ""))
    return output


@pytest.fixture
def sources(tmp_path):
    """A copy with no .deps, from which nothing can be borrowed."""
    unwanted = shutil.ignore_patterns(".*", "build*", "dist", "stridecheck-out")
    return shutil.copytree(SOURCE, tmp_path / "stridecheck", ignore=unwanted)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(CMAKE, "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved here")
    shutil.rmtree(folder)


def test_an_installed_prefix_with_clang(tmp_path, prefix):
    compiler = require(SOURCE / ".deps/tools/bin/clang++")
    consume(tmp_path, f"{LIBRARIES};{prefix}", TORCH, f"-DCMAKE_CXX_COMPILER={compiler}", uses="compiled")


def test_an_archive_with_gcc_13(tmp_path):
    compiler = require(next(TESTBED.glob("*-linux-gnu-g++"), TESTBED / "g++"))
    run(CMAKE.with_name("cpack"), "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path / "packed")
    (archive,) = tmp_path.glob("packed/*.tar.gz")
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = tmp_path.glob("unpacked/*")
    assert "gloo" in run(unpacked / "bin/stridecheck", "list")
    bundled = (unpacked / "lib/stridecheck/libraries").exists()
    where = f"-DCMAKE_PREFIX_PATH={unpacked}" if bundled else f"{LIBRARIES};{unpacked}"
    consume(tmp_path, where, TORCH, f"-DCMAKE_CXX_COMPILER={compiler}", uses="headers")


def test_a_git_url(tmp_path, sources):
    run("git", "init", "--initial-branch=main", cwd=sources)
    run("git", "add", ".", cwd=sources)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--message=all", cwd=sources)
    output = consume(tmp_path, f"-DGIT_URL={sources.as_uri()}", LIBRARIES, TORCH, uses="core")
    assert "LibTorch in" in output


def test_a_subdirectory_for_the_core_alone(tmp_path, sources):
    consume(tmp_path, f"-DSUBDIRECTORY={sources}", LIBRARIES, uses="core")


@pytest.mark.parametrize("cmake", [CMAKE, Path("/usr/bin/cmake")], ids=["the build's CMake", "the system's CMake"])
def test_the_kernels_target_gives_nvcc_cpp_20(tmp_path, prefix, cmake):
    if not cmake.exists() or not shutil.which("nvcc"):
        pytest.skip(f"this needs nvcc and {cmake}")
    (tmp_path / "kernel.cu").write_text("static_assert(__cplusplus >= 202002L);\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(consumer LANGUAGES CXX CUDA)\n"
        "find_package(stridecheck REQUIRED)\n"
        "add_library(kernel OBJECT kernel.cu)\n"
        "target_link_libraries(kernel PRIVATE stridecheck::kernels)\n"
    )
    run(cmake, "-S", tmp_path, "-B", tmp_path / "build", f"{LIBRARIES};{prefix}", TORCH)
    run(cmake, "--build", tmp_path / "build")


def test_a_missing_library_is_named_with_the_remedy(tmp_path, sources):
    output = run(CMAKE, "-S", sources, "-B", tmp_path / "build", "-DCMAKE_DISABLE_FIND_PACKAGE_rapidcheck=ON", status=1)
    assert "CMAKE_PREFIX_PATH" in output


def test_the_installed_program_needs_no_checkout(tmp_path, prefix):
    require_namespaces()
    shutil.copy(SOURCE / "examples/python/packed_collectives.py", tmp_path)

    def stridecheck(arguments, status):
        hidden = 'mount -t tmpfs none "$1" && { test ! -e "$2" || mount -t tmpfs none "$2"; } && shift 2 && exec "$@"'
        command = ("unshare", "--mount", "sh", "-c", hidden, "-", SOURCE, BUILD, prefix / "bin/stridecheck")
        return run(*command, *arguments.split(), status=status, cwd=tmp_path)

    assert "known finding" in stridecheck("run --subject gloo --cases 12 --seed 1", 0)
    assert "NEW mismatch" in stridecheck("run --subject python:packed_collectives.py --cases 8 --seed 1", 1)
    assert "known finding" in stridecheck("run --subject ddp --suite sharding --cases 2 --seed 1", 0)

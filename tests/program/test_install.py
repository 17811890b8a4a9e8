import re
import subprocess

from conftest import BUILD, SOURCE


def cached(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def test_the_installed_package_and_program_work(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    cmake = cached("CMAKE_COMMAND")
    run(cmake, "--install", BUILD, "--prefix", "prefix")
    assert "Known faults" in run("prefix/bin/stridecheck", "run", "--subject", "gloo", "--cases", "12", "--seed", "1")
    run(
        *(cmake, "-S", SOURCE / "tests/consumer", "-B", "consumer"),
        f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'};{cached('CMAKE_PREFIX_PATH')}",
        f"-DSTRIDECHECK_TORCH_DIR={cached('STRIDECHECK_TORCH_DIR')}",
    )
    run(cmake, "--build", "consumer")
    assert "OK, passed 100 tests" in run("sh", "-c", "consumer/consumer 2>&1")

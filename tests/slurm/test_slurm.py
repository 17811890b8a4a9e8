"""The program under a real Slurm. ci/slurm starts the cluster, which has the nodes `first` and `second`."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path
from typing import Any

import pytest
from conftest import BUILD, SOURCE, Program

pytestmark = pytest.mark.skipif(
    "STRIDECHECK_SLURM_IS_PRIVATE" not in os.environ, reason="these tests need the private cluster of ci/slurm"
)

SHORT_RUN = "stridecheck run --subject safe --cases 10 --seed 1 --json report.json"
# The cluster's GPUs are made up, and the template's eight ranks would crowd a small machine.
TEMPLATE = f"{SOURCE}/ci/slurm.sbatch --require-gpus 0 --device cpu --world 2 --json report.json"


class LoginShell:
    """Runs commands as a user of the cluster would type them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = f"{BUILD}/bin:{os.environ['PATH']}"
        self.environment = Program(folder).environment | {"PATH": path, "STRIDECHECK_JOIN_TIME": "30"}

    def run(self, command: str, status: int = 0, typed: str = "") -> str:
        """Returns all that the command printed."""
        options: dict[str, Any] = {"cwd": self.folder, "env": self.environment, "text": True, "timeout": 200}
        options |= {"input": typed, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, shell=True, check=False, **options)
        assert done.returncode == status, done.stdout + self.job_output()
        return str(done.stdout)

    def run_in_terminal(self, command: str, typed: str = "") -> str:
        """srun ignores `--pty` unless it has a terminal itself."""
        return self.run(f"script --quiet --return --command {shlex.quote(command)} /dev/null", typed=typed)

    def job_output(self) -> str:
        return "".join(file.read_text() for file in self.folder.glob("slurm-*.out"))

    def report(self) -> Any:
        return json.loads((self.folder / "report.json").read_text())

    def placement(self) -> str:
        (placement,) = {run["placement"] for run in self.report()["runs"]}
        return str(placement)


@pytest.fixture
def shell(tmp_path: Path) -> LoginShell:
    return LoginShell(tmp_path)


@pytest.mark.parametrize("options", ["--mpi=none", "--mpi=pmi2", "--gpus-per-task=1"])
def test_the_tasks_of_one_node_meet_without_an_address(shell: LoginShell, options: str) -> None:
    output = shell.run(f"srun --nodes 1 --ntasks 3 {options} {SHORT_RUN}")
    assert output.count("PASSED") == 1
    assert shell.placement() == "3 ranks on the CPU"


def test_two_nodes_need_an_address(shell: LoginShell) -> None:
    assert "srun started 2 processes" in shell.run(f"srun --nodes 2 --mpi=pmi2 {SHORT_RUN}", status=2)
    shell.run(f"MASTER_ADDR=first srun --nodes 2 {SHORT_RUN}")
    assert shell.placement() == "2 ranks on the CPU; across 2 hosts: first, second"


def test_a_command_that_is_typed_into_the_shell_of_a_task_runs_alone(shell: LoginShell) -> None:
    shell.run_in_terminal("srun --nodes 1 --ntasks 3 --pty bash --norc", typed=f"{SHORT_RUN}; exit\n")
    assert shell.placement() == "2 ranks on the CPU"


def test_a_script_with_a_terminal_is_still_launched(shell: LoginShell) -> None:
    shell.run_in_terminal(f"srun --nodes 1 --ntasks 3 --pty bash -c '{SHORT_RUN}; exit $?'")
    assert shell.placement() == "3 ranks on the CPU"


def test_srun_launches_from_the_shell_of_a_task(shell: LoginShell) -> None:
    typed = f"srun --overlap --ntasks 3 bash -c 'timeout 100 {SHORT_RUN}; exit $?'; exit\n"
    shell.run_in_terminal("srun --nodes 1 --ntasks 3 --pty bash --norc", typed)
    assert shell.placement() == "3 ranks on the CPU"


@pytest.mark.parametrize("submitted_from", ["", "srun --nodes 1 --ntasks 3"])
def test_a_batch_script_runs_alone(shell: LoginShell, submitted_from: str) -> None:
    submit = f'sbatch --wait --nodes 1 --ntasks 3 --wrap "{SHORT_RUN}"'
    shell.run(f"{submitted_from} sh -c 'if [ ${{SLURM_PROCID:-0}} = 0 ]; then {submit}; fi'")
    assert shell.placement() == "2 ranks on the CPU"


def test_the_template_runs_with_its_own_options_overridden(shell: LoginShell) -> None:
    job = shell.run(f"sbatch --wait --parsable {TEMPLATE} --subject safe --cases 30 --time 100 --seed 7").strip()
    assert shell.placement() == "2 ranks on the CPU; across 2 hosts: first, second"
    assert (shell.report()["cases"], shell.report()["runs"][0]["seed"]) == (30, 7)
    assert (shell.folder / f"stridecheck-{job}.xml").exists()
    assert (shell.folder / f"stridecheck-{job}.html").exists()


def test_a_finding_fails_the_job(shell: LoginShell) -> None:
    shell.run(f"sbatch --wait {TEMPLATE} --subject gloo --known none --cases 5 --seed 1", status=1)
    assert shell.report()["findings"]


def test_the_template_fails_where_its_gpus_do_not_work(shell: LoginShell) -> None:
    shell.run(f"sbatch --wait {SOURCE}/ci/slurm.sbatch", status=2)
    assert "needs a GPU" in shell.job_output()


def test_the_signal_before_the_time_limit_leaves_the_report_so_far_and_no_finding(shell: LoginShell) -> None:
    # The template asks for the signal a minute before the limit, and Slurm may send it a minute earlier still.
    shell.run(f"sbatch --wait --time 2 {TEMPLATE} --subject safe", status=128 + signal.SIGTERM)
    report = shell.report()
    assert report["interrupted"] or "lost the host second" in report["runs"][0]["problem"]
    assert report["cases"] > 0
    assert report["findings"] == []


def test_the_self_test_passes_across_nodes(shell: LoginShell) -> None:
    shell.run("MASTER_ADDR=first srun --nodes 2 --ntasks 3 stridecheck doctor --self-test --json report.json")
    self_test = shell.report()["self_test"]
    assert self_test["placement"] == "3 ranks on the CPU; across 2 hosts: first, second"
    assert [step["state"] for step in self_test["steps"]] == ["passed"] * 5


def test_the_self_test_passes_on_one_rank(shell: LoginShell) -> None:
    shell.run("srun --ntasks 1 stridecheck doctor --self-test --world 1 --json report.json")
    assert [step["state"] for step in shell.report()["self_test"]["steps"]] == ["passed"] * 5

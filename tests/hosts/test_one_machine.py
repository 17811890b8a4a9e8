"""Launched processes on this machine's loopback: how they meet, and which cores their ranks get."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest
from conftest import BUILD, TESTBED, Program, require
from processes import children, wait_until

PROGRAM = str(BUILD / "bin/stridecheck")
ENDLESS = [PROGRAM, "run", "--subject", "safe", "--time", "100"]
CORES = os.sched_getaffinity(0)
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="a binding shows only where there are two cores")


@contextlib.contextmanager
def running(stridecheck: Program, command: list[str], **variables: object) -> Iterator[subprocess.Popen[bytes]]:
    environment = stridecheck.environment | {name: str(value) for name, value in variables.items()}
    options: dict[str, Any] = {"cwd": stridecheck.folder, "env": environment, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def one_of_two(port: int) -> dict[str, object]:
    return {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "STRIDECHECK_JOIN_TIME": 30}


def descendants(pid: int, generations: int) -> list[int]:
    if generations == 0:
        return [pid]
    return [each for child in children(pid) for each in descendants(child, generations - 1)]


def wait_until_bound(pid: int, cores: set[int]) -> None:
    """A starting rank visits each core in turn, since that is how OpenMP surveys them. So one look is not enough."""
    wait_until(lambda: os.sched_getaffinity(pid) == cores)


@needs_two_cores
def test_ranks_escape_the_one_core_that_open_mpi_binds_a_process_to(stridecheck: Program) -> None:
    mpirun = [str(require(TESTBED / "mpirun")), "--allow-run-as-root", "-n", "1"]
    with running(stridecheck, [*mpirun, "sh", "-c", '"$@"; exit', "-", *ENDLESS]) as launcher:
        # The generations are the script, the driver, the agent and the ranks.
        rank = wait_until(lambda: descendants(launcher.pid, 4))[0]
        (script,) = children(launcher.pid)
        assert os.sched_getaffinity(script) < CORES
        wait_until_bound(rank, CORES)
        # mpirun would wait a second for each of its own signals.
        os.kill(children(script)[0], signal.SIGKILL)
        launcher.wait(60)


@needs_two_cores
def test_ranks_get_the_cores_of_all_the_processes_on_their_machine(stridecheck: Program) -> None:
    given = sorted(CORES)[:2]
    place = one_of_two(free_port())
    with (
        running(stridecheck, ["taskset", "--cpu-list", str(given[0]), *ENDLESS], RANK=0, **place) as driver,
        running(stridecheck, ["taskset", "--cpu-list", str(given[1]), *ENDLESS], RANK=1, **place) as server,
    ):
        rank = wait_until(lambda: descendants(driver.pid, 2))[0]
        wait_until_bound(rank, set(given))
        wait_until_bound(server.pid, set(given))


def test_processes_meet_after_a_restart_that_only_one_host_has_counted(stridecheck: Program) -> None:
    from torch.distributed import TCPStore

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    place = one_of_two(store.port) | {"TORCHELASTIC_USE_AGENT_STORE": True}
    command = [PROGRAM, "run", "--subject", "safe", "--cases", "1", "--seed", "1"]
    store.set("stridecheck/0/1", "the card of a process that has ended")
    with (
        running(stridecheck, command, RANK=1, TORCHELASTIC_RESTART_COUNT=1, **place) as server,
        running(stridecheck, command, RANK=0, TORCHELASTIC_RESTART_COUNT=0, **place) as driver,
    ):
        assert (driver.wait(60), server.wait(60)) == (0, 0)


def test_help_waits_for_no_other_process(stridecheck: Program) -> None:
    with running(stridecheck, [PROGRAM, "run", "--help"], RANK=0, **one_of_two(free_port())) as process:
        assert process.wait(20) == 0

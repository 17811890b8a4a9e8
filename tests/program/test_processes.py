import contextlib
import json
import os
import pty
import signal
import time
from pathlib import Path

import pytest

ENDLESS = ("run", "--suite", "collectives", "--subject", "safe", "--time", 120, "--seed", 1, "--json", "report.json")
LOOPBACK = {"0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F"}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited for a minute"
        time.sleep(0.02)
    return value


def state_and_parent(pid):
    with contextlib.suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "Z", 0


def children(pid):
    return [int(p.name) for p in Path("/proc").glob("[0-9]*") if state_and_parent(p.name)[1] == pid]


def agent_and_ranks(driver):
    """Waits until two ranks have run for long enough to have joined their group."""

    def find():
        agents = children(driver.pid)
        ranks = children(agents[0]) if agents else []
        return len(ranks) >= 2 and [agents[0], *ranks]

    wait_until(find)
    time.sleep(1)
    return wait_until(find)


def listening_addresses(pid):
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@contextlib.contextmanager
def running(stridecheck, **options):
    with stridecheck.start(*ENDLESS, start_new_session=True, **options) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def assert_nothing_is_left(stridecheck, pids):
    wait_until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in pids))
    # An older file is some other process's, which had the same id.
    shared = [file for pid in pids for file in Path("/dev/shm").glob(f"*_{pid}_*")]
    assert not [file for file in shared if file.stat().st_mtime >= stridecheck.started]
    assert {file.name for file in stridecheck.folder.iterdir()} <= {"report.json", "stridecheck-out"}


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_writes_the_report_so_far(stridecheck, interruption):
    with running(stridecheck) as driver:
        others = agent_and_ranks(driver)
        os.killpg(driver.pid, interruption)
        out, _ = driver.communicate(timeout=60)
    assert driver.returncode == -interruption
    report = json.loads((stridecheck.folder / "report.json").read_text())
    assert report["interrupted"]
    assert report["cases"] > 0
    assert "INTERRUPTED" in out
    assert_nothing_is_left(stridecheck, [driver.pid, *others])


def test_a_killed_driver_leaves_nothing_behind(stridecheck):
    with running(stridecheck) as driver:
        others = agent_and_ranks(driver)
        os.kill(others[1], signal.SIGSTOP)
        os.killpg(driver.pid, signal.SIGKILL)
    assert_nothing_is_left(stridecheck, [driver.pid, *others])


def test_ranks_in_python_leave_nothing(stridecheck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subject")
    (folder / "noted.py").write_text(
        "import os\n"
        "from torch.distributed import broadcast\n"
        f"os.register_at_fork(after_in_child=lambda: os.mkdir(f'{folder}/{{os.getpid()}}'))\n"
    )
    stridecheck("run", "--subject", f"python:{folder}/noted.py", "--cases", 3, "--seed", 1)
    pids = [path.name for path in folder.glob("[0-9]*")]
    assert len(pids) >= 4
    assert_nothing_is_left(stridecheck, pids)


def test_a_killed_agent_ends_the_run_with_a_report(stridecheck):
    with running(stridecheck) as driver:
        others = agent_and_ranks(driver)
        os.kill(others[0], signal.SIGKILL)
        driver.communicate(timeout=60)
    assert driver.returncode == 2
    assert "has ended" in json.loads((stridecheck.folder / "report.json").read_text())["runs"][0]["problem"]
    assert_nothing_is_left(stridecheck, [driver.pid, *others])


def test_ranks_listen_on_loopback_only(stridecheck):
    with running(stridecheck) as driver:
        addresses = wait_until(lambda: set().union(*map(listening_addresses, [driver.pid, *agent_and_ranks(driver)])))
    assert addresses <= LOOPBACK


def test_a_terminal_gets_a_progress_line(stridecheck):
    ours, theirs = pty.openpty()
    stridecheck.environment["TERM"] = "xterm"
    with running(stridecheck, stderr=theirs):
        os.close(theirs)
        assert os.read(ours, 100).startswith(b"\r\x1b[Kcollectives on safe")
    os.close(ours)

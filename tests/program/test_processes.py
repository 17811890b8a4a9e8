import contextlib
import json
import os
import pty
import signal
from pathlib import Path

import pytest
from processes import agent_and_ranks, assert_nothing_is_left, wait_until

ENDLESS = ("run", "--suite", "collectives", "--subject", "safe", "--time", 120, "--seed", 1, "--json", "report.json")
LOOPBACK = {"0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F"}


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

"""Runs that are killed at, crowded, or short of disk."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from conftest import BUILD, SOURCE, require_namespaces
from processes import agent_and_ranks, assert_nothing_is_left, children, state_and_parent, wait_until


def kill_ranks_until_a_crash_is_saved(agent, folder):
    """A random strike may hit a spare group, or disturb the search for a history, and then it makes no finding."""
    for _ in range(6):
        for rank in wait_until(lambda: children(agent)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(rank, signal.SIGKILL)
        until = time.monotonic() + 60
        while time.monotonic() < until:
            if list(folder.glob("stridecheck-out/*-crash-*.json")):
                return
            time.sleep(0.05)
    raise AssertionError("killing every rank six times gave no finding")


def test_ranks_are_killed_and_stopped_at_random_and_the_run_goes_on(stridecheck):
    strikes, dice = int(os.environ.get("STRIKES", "12")), random.Random(1)
    arguments = "run --subject safe --time 3000 --seed 1 --deadline 0.3 --quiet --json report.json"
    with stridecheck.start(*arguments.split(), stdout=subprocess.DEVNULL) as driver:
        try:
            agent, *ranks = agent_and_ranks(driver)
            seen, most_descriptors = {driver.pid, agent, *ranks}, 0
            kill_ranks_until_a_crash_is_saved(agent, stridecheck.folder)
            for _ in range(strikes):
                ranks = wait_until(lambda: children(agent))
                seen.update(ranks)
                victim = dice.choice(ranks)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim, dice.choice([signal.SIGKILL, signal.SIGSTOP]))
                # A spare group is not looked at until it is needed.
                until = time.monotonic() + 3
                wait_until(lambda: state_and_parent(victim)[0] == "Z" or time.monotonic() > until)  # noqa: B023
                time.sleep(dice.choice([0, 0.01, 0.1, 0.5]))
                assert driver.poll() is None, driver.stderr.read()
                held = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in (driver.pid, agent))
                most_descriptors = max(most_descriptors, held)
        finally:
            driver.terminate()
    report = json.loads((stridecheck.folder / "report.json").read_text())
    assert not report["runs"][0]["problem"]
    assert {"crash"} <= {finding["verdict"] for finding in report["findings"]} <= {"crash", "hang"}
    assert report["verdicts"]["match"] > 100
    assert most_descriptors < 64
    assert_nothing_is_left(stridecheck, seen)


def test_two_runs_in_one_folder_do_not_disturb_each_other(stridecheck):
    arguments = "run --subject gloo --known none --no-saved --cases 36 --seed 7 --accept known.json --json".split()
    runs = [stridecheck.start(*arguments, f"{name}.json") for name in "ab"]
    for run in runs:
        run.communicate(timeout=300)
    a, b = (json.loads((stridecheck.folder / f"{name}.json").read_text()) for name in "ab")
    assert [run.returncode for run in runs] == [1, 1]
    assert a["verdicts"] == b["verdicts"]
    assert [finding["case_file"] for finding in a["findings"]] == [finding["case_file"] for finding in b["findings"]]
    accepted = [
        json.dumps(entry["case"]) for entry in json.loads((stridecheck.folder / "known.json").read_text())["findings"]
    ]
    assert len(accepted) == len(set(accepted))
    assert {json.dumps(finding["case"]) for finding in a["findings"]} <= set(accepted)
    assert not list(stridecheck.folder.rglob("*.partial"))


def test_four_busy_processes_cause_no_hang(stridecheck):
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(4)]
    try:
        subjects = "--subject safe --subject ddp --suite collectives --suite sharding"
        status, report = stridecheck.report("run", *subjects.split(), "--cases", 30, "--seed", 1)
    finally:
        for process in busy:
            process.kill()
            process.wait()
    assert (status, report["cases"], report["verdicts"]["hang"]) == (0, 60, 0)
    assert [run["unconfirmed"] for run in report["runs"]] == [0, 0]


def test_a_full_disk_is_a_clear_error_and_costs_no_other_file(stridecheck):
    require_namespaces()
    script = """mkdir full && mount -t tmpfs -o size=4k none full && echo old > full/report.json
        "$@" --out full --json full/report.json --junit report.xml; echo "status $?" $(ls full) $(cat full/*)"""
    arguments = "run --subject gloo --known none --cases 12 --seed 7".split()
    command = ["unshare", "--mount", "sh", "-c", script, "-", BUILD / "bin/stridecheck", *arguments]
    done = subprocess.run(command, cwd=stridecheck.folder, capture_output=True, text=True, check=False)
    assert done.stdout.endswith("status 2 report.json old\n")
    assert "cannot write full/report.json: No space left on device" in done.stderr
    assert "case (its file could not be written): {" in done.stdout
    assert "<failure" in (stridecheck.folder / "report.xml").read_text()


def test_an_unwritable_folder_is_refused_before_any_case(stridecheck):
    require_namespaces()
    script = 'mkdir locked && mount -t tmpfs -o ro none locked && exec "$@" --html locked/report.html'
    case = SOURCE / "properties/regressions/gloo-all-reduce-gaps.json"
    command = ["unshare", "--mount", "sh", "-c", script, "-", BUILD / "bin/stridecheck", "replay", case]
    done = subprocess.run(command, cwd=stridecheck.folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "is not writable; choose another place" in done.stderr

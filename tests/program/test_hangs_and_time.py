"""Hangs that the ranks' records explain, several jobs, and runs whose time ends."""

import json
import os
import signal

import pytest
from conftest import SOURCE
from processes import agent_and_ranks, assert_nothing_is_left

MISSTEPS = SOURCE / "tests/program/subjects/missteps.py"
SUBJECT = ("--subject", f"python:{MISSTEPS}")


def place_of(remark):
    lines = MISSTEPS.read_text().splitlines()
    return f"missteps.py:{next(number for number, line in enumerate(lines, 1) if line.endswith(f'# {remark}'))}"


def replay_a_scalar(stridecheck, misstep):
    case = {"format": 1, "suite": "collectives", "case": {"operation": "all_reduce", "world": 2, "shape": []}}
    (stridecheck.folder / "scalar.json").write_text(json.dumps(case))
    stridecheck.environment["MISSTEP"] = misstep
    # Only the ranks' records can end a hang before the test's own time limit does.
    return stridecheck.report("replay", "scalar.json", *SUBJECT, "--deadline", 3600)


@pytest.mark.parametrize(
    ("misstep", "verdict"),
    [("skips", "hang"), ("reorders", "hang"), ("resizes", "crash"), ("takes_another_group", "hang")],
)
def test_a_misstep_is_found_from_the_records_with_both_places(stridecheck, misstep, verdict):
    status, report = replay_a_scalar(stridecheck, misstep)
    (finding,) = report["findings"]
    assert (status, finding["verdict"]) == (1, verdict)
    assert "an all_reduce of 4 float32 elements" in finding["where"]
    assert place_of("the peer's place") in finding["where"]
    assert place_of(misstep) in finding["where"]


def test_a_mismatch_says_where_its_ranks_were_out_of_step(stridecheck):
    (finding,) = replay_a_scalar(stridecheck, "runs_ahead")[1]["findings"]
    assert finding["verdict"] == "mismatch"
    assert place_of("runs_ahead") in finding["where"]


def test_a_rank_that_is_only_slow_is_no_hang(stridecheck):
    status, report = replay_a_scalar(stridecheck, "is_only_slow")
    assert (status, report["verdicts"]["match"]) == (0, 1)


def test_a_case_that_the_time_cuts_off_does_not_pass_and_the_next_run_shrinks_it(stridecheck):
    stridecheck.environment["MISSTEP"] = "sleeps"
    done = stridecheck("run", *SUBJECT, "--known", "none", "--seed", 1, "--time", 25, "--deadline", 3600)
    assert done.returncode == 2
    assert "so it may hang" in done.stderr
    (saved,) = stridecheck.folder.glob("stridecheck-out/*.json")
    assert json.loads(saved.read_text())["shrunk"] is False
    stridecheck.environment["MISSTEP"] = "skips"
    status, report = stridecheck.report("run", *SUBJECT, "--known", "none", "--cases", 0, "--deadline", 1)
    assert status == 1
    assert [(each["verdict"], each["trigger"], each["shrunk"]) for each in report["findings"]] == [
        ("hang", ["scalar"], True)
    ]


def test_several_jobs_run_the_same_cases_and_replay_the_same_known_list(stridecheck):
    def run(subject, jobs):
        status, report = stridecheck.report("run", "--subject", subject, "--cases", 150, "--seed", 3, "--jobs", jobs)
        assert (status, report["runs"][0]["jobs"]) == (0, jobs)
        known = {(each["operation"], each["verdict"], *each["trigger"]) for each in report["findings"]}
        return known if subject == "gloo" else report["runs"][0]["coverage"]

    assert run("safe", 3) == run("safe", 1)
    assert run("gloo", 3) == run("gloo", 1)


def test_a_stopped_agent_ends_the_run_with_a_message(stridecheck):
    with stridecheck.start("run", "--subject", "safe", "--time", 30, "--json", "report.json") as driver:
        processes = agent_and_ranks(driver)
        os.kill(processes[0], signal.SIGSTOP)
        _, complaints = driver.communicate(timeout=60)
    assert driver.returncode == 2
    assert "the process that starts the ranks has not answered" in complaints
    assert not json.loads((stridecheck.folder / "report.json").read_text())["findings"]
    assert_nothing_is_left(stridecheck, processes)

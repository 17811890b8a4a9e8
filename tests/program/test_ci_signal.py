"""What makes a CI job's result steady: accepted findings, the count of compared cases, and shards."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest
from conftest import SOURCE

REFUSING = """\
CONTRACT = [{"when": [], "message": "not today", "reason": "it takes nothing", "source": "this test"}]

def broadcast(tensor, src):
    raise RuntimeError("not today")
"""


def test_after_accept_the_same_run_passes(stridecheck):
    options = "run --subject gloo --seed 2 --cases 120".split()
    first = stridecheck(*options, "--known", "none", "--accept", "known.json", "--json", "first.json")
    assert first.returncode == 1
    assert "--seed 2, the run passes" in first.stdout
    accepted = json.loads((stridecheck.folder / "known.json").read_text())["findings"]
    found_at_first = json.loads((stridecheck.folder / "first.json").read_text())["findings"]
    assert len(accepted) > len(found_at_first), "this seed no longer needs a second run; choose one that does"
    assert first.stdout.count("\nNEW ") + first.stdout.count("\n  Also from ") == len(accepted)

    status, again = stridecheck.report(*options, "--known", "known.json", "--out", "elsewhere")
    assert status == 0
    assert [finding["known"] for finding in again["findings"]] == [True] * len(accepted)


def test_accept_does_not_repeat_a_run_that_passed(stridecheck):
    done = stridecheck(*"run --subject safe --cases 12 --accept known.json".split())
    assert done.returncode == 0
    assert "Running again" not in done.stdout


def test_a_run_of_zero_cases_does_not_pass(stridecheck):
    done = stridecheck("run", "--subject", "safe", "--cases", 0)
    assert done.returncode == 2
    assert "NOT PASSED" in done.stdout


def test_a_short_suite_is_a_warning_if_its_subject_compared_enough(stridecheck):
    engine = (SOURCE / "examples/python/engine.py").read_text()
    (stridecheck.folder / "mixed.py").write_text(engine + REFUSING)
    options = "run --subject python:mixed.py --seed 1 --cases 3 --json report.json --junit report.xml"
    done = stridecheck(*options.split())
    assert done.returncode == 0, done.stdout
    assert done.stdout.splitlines()[-2] == "WARNING: too few cases were compared in collectives on python:mixed.py"
    runs = json.loads((stridecheck.folder / "report.json").read_text())["runs"]
    assert [run["suite"] for run in runs if run["too_few_compared"]] == ["collectives"]
    assert len(ElementTree.parse(stridecheck.folder / "report.xml").findall(".//skipped")) == 1

    # An operation that is only ever refused is not what a user requires.
    done = stridecheck(*options.split(), "--require", "train,broadcast")
    assert done.returncode == 2
    assert "NOT PASSED: broadcast is required of python:mixed.py" in done.stdout


def test_a_subject_that_compared_nothing_cannot_hide_behind_another(stridecheck):
    (stridecheck.folder / "refusing.py").write_text(REFUSING)
    done = stridecheck(*"run --subject python:refusing.py --subject safe --seed 1 --cases 24".split())
    assert done.returncode == 2
    assert "NOT PASSED: only 0 of 24 cases could be compared on python:refusing.py" in done.stdout


@pytest.mark.parametrize("suites", ["--suite sharding", "--suite sharding --suite offload"])
def test_min_cases_counts_the_whole_run(stridecheck, suites):
    options = f"run --subject libtorch {suites} --seed 1 --cases 10".split()
    status, report = stridecheck.report(*options)
    compared = sum(run["compared"] for run in report["runs"])
    assert status == 0
    assert stridecheck(*options, "--min-cases", compared).returncode == 0

    done = stridecheck(*options, "--min-cases", compared + 1, "--json", "report.json", "--junit", "report.xml")
    assert done.returncode == 2
    assert done.stdout.splitlines()[-1].startswith(f"NOT PASSED: the run compared {compared} cases")
    assert json.loads((stridecheck.folder / "report.json").read_text())["passed"] is False
    assert ElementTree.parse(stridecheck.folder / "report.xml").find(".//error") is not None


def test_shards_add_up_to_the_whole_run_and_each_has_every_operation(stridecheck):
    def run(*shard):
        return stridecheck.report(*"run --subject safe --cases 101 --seed 3".split(), *shard)[1]["runs"][0]

    whole = run()
    shards = [run("--shard", f"{index}/4") for index in (1, 2, 3, 4)]
    assert sum((Counter(shard["coverage"]) for shard in shards), Counter()) == Counter(whole["coverage"])
    assert [len(shard["grid"]) for shard in shards] == [12] * 4
    assert run("--shard", "0/4")["coverage"] == shards[-1]["coverage"]


def test_a_required_operation_may_be_in_any_suite_of_the_subject(stridecheck):
    options = "run --subject libtorch --seed 1 --cases 4 --require train --require lookup".split()
    assert stridecheck(*options).returncode == 0
    done = stridecheck(*options, "--suite", "sharding")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'libtorch has no operation "lookup" here' in done.stderr

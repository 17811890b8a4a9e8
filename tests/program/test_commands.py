import json
import shlex
from collections import Counter

import pytest
from conftest import SOURCE, Program

GAPS = SOURCE / "properties/regressions/gloo-all-reduce-gaps.json"


@pytest.fixture(scope="module")
def gloo_run(tmp_path_factory):
    program = Program(tmp_path_factory.mktemp("gloo"))
    options = "--subject gloo --known none --cases 1500 --seed 7 --json report.json --verbose"
    done = program("run", "--suite", "collectives", *options.split())
    return program, done, json.loads((program.folder / "report.json").read_text())


def test_gloo_has_silent_faults_in_most_operations(gloo_run):
    _, done, report = gloo_run
    assert done.returncode == 1
    silent = [f for f in report["findings"] if f["verdict"] in ("mismatch", "corruption")]
    assert len({f["operation"] for f in silent}) >= 7
    assert max(f["elements"] for f in silent) <= 16
    assert max(Counter(f["operation"] for f in report["findings"]).values()) <= 6


def test_the_report_has_what_scripts_rely_on(gloo_run):
    _, done, report = gloo_run
    assert (report["format"], report["seed"], report["cases"]) == (1, 7, 1500)
    assert report["seconds"] > 0
    assert sum(report["verdicts"].values()) == 1500
    assert {*"match invalid refused error mismatch corruption accepted crash hang".split()} <= {*report["verdicts"]}
    for finding in report["findings"]:
        assert (finding["suite"], finding["subject"], finding["known"]) == ("collectives", "gloo", False)
        assert finding["trigger"]
        assert finding["flaky"] is False
        assert finding["replay"] in done.stdout
    for part in ("got ", "expected ", "storage[0:", "Covered", "Refused"):
        assert part in done.stdout
    assert "\x1b" not in done.stderr


def test_every_finding_replays_and_safe_cures_it(gloo_run):
    program, _, report = gloo_run
    files = [finding["case_file"] for finding in report["findings"]]
    status, replayed = program.report("replay", *files)
    assert status == 1
    assert [f["verdict"] for f in replayed["findings"]] == [f["verdict"] for f in report["findings"]]
    assert program(*shlex.split(report["findings"][0]["replay"])[1:]).returncode == 1
    assert program("replay", "--subject", "safe", *files).returncode == 0


def test_nudges_that_cancel_over_two_steps_give_no_alarm(stridecheck):
    case = {"operation": "train", "layers": [{"kind": "encoder"}] * 3 + [{"kind": "norm"}], "steps": [{}, {}, {}]}
    case |= {"width": 8, "vocabulary": 8, "tokens": 2, "positions": 2, "seed": 1640416835, "accumulation": 3}
    case |= {"communication_dtype": "bfloat16", "learning_rate": 0.001875, "momentum": 0.9, "rate_schedule": "cosine"}
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "sharding", "case": case}))
    status, report = stridecheck.report("replay", "case.json", "--subject", "libtorch")
    assert (status, report["verdicts"]["match"]) == (0, 1)


def test_the_shipped_lists_apply_by_default(stridecheck):
    done = stridecheck("run", "--suite", "collectives", "--cases", 300, "--seed", 3)
    assert done.returncode == 0, done.stdout
    assert "known findings" in done.stdout
    assert "collectives on safe" in done.stdout


def test_a_passing_run_of_every_suite_is_short_and_says_what_it_is_worth(stridecheck):
    done = stridecheck("run", "--cases", 10, "--seed", 3)
    assert done.returncode == 0, done.stdout
    assert len((done.stdout + done.stderr).splitlines()) <= 25
    assert "Smallest error of one gradient that would have shown on libtorch: " in done.stdout
    assert done.stdout.splitlines()[-1].startswith("PASSED")


def test_a_failing_run_ends_with_its_first_cause_and_its_verdict(gloo_run):
    _, done, report = gloo_run
    last_screen = done.stdout.splitlines()[-10:]
    assert last_screen[-1].startswith(f"FAILED: {len(report['findings'])} new findings")
    assert any(f"cause: {report['findings'][0]['cause']}" in line for line in last_screen)


def test_a_replay_says_why_a_case_is_invalid(stridecheck):
    case = {"operation": "broadcast", "shape": [2], "root": 2}
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "collectives", "case": case}))
    assert (
        "invalid input, which the subject rejected too: "
        in stridecheck("replay", "case.json", "--subject", "safe").stdout
    )


def test_a_name_that_is_like_no_other_gets_no_guess(stridecheck):
    done = stridecheck("subjects")
    assert done.stderr == 'stridecheck: unknown command "subjects". Valid: run, replay, export, list, doctor\n'


def test_the_same_seed_gives_the_same_draws(stridecheck):
    def coverage(seed):
        _, report = stridecheck.report("run", "--subject", "safe", "--cases", 200, "--seed", seed)
        return report["runs"][0]["coverage"]

    assert coverage(1) == coverage(1) != coverage(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --suite colectives", 'did you mean "collectives"'),
        ("run --subject glo", 'did you mean "gloo"'),
        ("rnu", 'did you mean "run"'),
        ("run --world 17", "from 1 to 16"),
        ("run --time 0", "above zero"),
        ("run --cases many", "--cases"),
        ("run --device tpu", "Valid: cpu, cuda"),
        ("run --subject nccl", "needs a GPU"),
        ("run --subject safe --device cuda", "needs a GPU"),
        ("run --require-gpus 2", "needs a GPU"),
        ("doctor --require-gpus 2", "needs 2 GPUs"),
        ("run --known absent.json", "cannot read absent.json"),
        (f"run --known {GAPS}", "not a known list"),
        ("run --out /dev/null/cases", "not a folder"),
        ("run --json .", "is a folder"),
        ("replay .", "cannot read"),
        (f"replay {GAPS} --world 3", "is for 2 ranks"),
        (f"replay {GAPS} --suite other", "--suite"),
        ("replay", "CASE.json"),
        ("run --subject safe --baseline python3", "runs in C++"),
    ],
)
def test_wrong_usage_exits_2_and_says_why(stridecheck, arguments, message):
    done = stridecheck(*arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert not list(stridecheck.folder.iterdir())


def test_a_case_file_cannot_name_code_to_run(stridecheck):
    case = json.loads(GAPS.read_text()) | {"subject": "python:evil.py"}
    (stridecheck.folder / "case.json").write_text(json.dumps(case))
    done = stridecheck("replay", "case.json")
    assert done.returncode == 2
    assert "never makes the program load code" in done.stderr


def test_the_last_value_of_an_option_counts_and_lists_still_grow(stridecheck):
    first = "--world 8 --seed 1 --time 1200 --cases 9 --require-gpus 8 --device cuda --subject safe --json first.json"
    last = "--world 1 --seed 2 --time 100 --cases 1 --require-gpus 0 --device cpu --subject gloo --known none"
    _, report = stridecheck.report("run", *first.split(), *last.split(), "--known", "none")
    runs = {(run["subject"], run["world"], run["seed"]) for run in report["runs"]}
    assert runs == {("gloo", 1, 2), ("safe", 1, 2)}
    assert not (stridecheck.folder / "first.json").exists()


def test_list_and_doctor(stridecheck):
    status, listed = stridecheck.report("list")
    assert status == 0
    assert {"gloo", "nccl", "safe"} <= {subject["name"] for subject in listed["subjects"]}
    status, examined = stridecheck.report("doctor")
    assert status == 0
    assert examined["backends"]["gloo"]["works"]
    assert examined["backends"]["nccl"]["problem"]

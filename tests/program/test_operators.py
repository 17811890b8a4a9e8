"""The suite `operators`: DTensor's programs, their scripts, and a user's sharded function in Python."""

import json

import pytest
from conftest import SOURCE
from scripts import run_scripts

FINDINGS = SOURCE / "properties/findings"
MLP = SOURCE / "examples/python/parallel_mlp.py"
SHARDED = {"tp": {"kind": "sharded"}}
PENDING = {"tp": {"kind": "pending_sum"}}
X, Y = {"input": 0}, {"input": 1}


def vector(*values, **more):
    return {"layout": {"shape": [len(values)]}, "values": values, "placements": SHARDED, **more}


def step(operator, *arguments, **options):
    return {"operator": operator, "arguments": arguments, "options": options}


def write_programs(stridecheck, programs, subject="dtensor"):
    for name, program in programs.items():
        stored = {"format": 1, "suite": "operators", "subject": subject, "case": {"mesh": {"tp": 2}, **program}}
        (stridecheck.folder / f"{name}.json").write_text(json.dumps(stored))
    return [f"{name}.json" for name in programs]


def test_each_kind_of_difference_is_found_in_its_operator_and_a_twin_matches(stridecheck):
    """Each fault is in every release from 2.13 on. Its twin differs only in what the fault needs."""
    pair = [vector(1, 2), vector(0, 0)]
    first, second = {"step": 0}, {"step": 1}
    programs = {
        "gradient": {"inputs": pair, "steps": [step("mse_loss", X, Y)], "gradient": {}},
        "gradient_twin": {"inputs": pair, "steps": [step("mse_loss", X, Y, reduction="sum")], "gradient": {}},
        "value": {"inputs": [vector(1, 1, 4), vector(0, 0, 0)], "steps": [step("huber_loss", X, Y)]},
        "middle": {"inputs": [vector(1, 2)], "steps": [step("sum", X), step("fill_", first, 5), step("neg", second)]},
        "middle_twin": {"inputs": [vector(1, 2)], "steps": [step("sum", X), step("zero_", first), step("neg", second)]},
        "input": {"inputs": [vector(1, 2)], "steps": [step("select", X, 0, 0), step("neg_", first)]},
        "input_twin": {"inputs": [vector(1, 2)], "steps": [step("unsqueeze", X, 0), step("neg_", first)]},
        "refused": {"inputs": [vector(1, 2)], "steps": [step("nonzero", X)]},
        "one_rank": {"inputs": [vector(1)], "steps": [step("amin", X)]},
    }
    status, report = stridecheck.report("replay", *write_programs(stridecheck, programs))
    verdicts = {replay["case_file"].removesuffix(".json"): replay["verdict"] for replay in report["runs"][0]["replays"]}
    assert status == 1
    assert verdicts == {
        **dict.fromkeys(["gradient", "value", "middle", "input"], "mismatch"),
        **dict.fromkeys(["gradient_twin", "middle_twin", "input_twin"], "match"),
        "refused": "refused",
        "one_rank": "error",
    }
    summaries = {finding["operation"]: finding["summary"] for finding in report["findings"]}
    assert "gradient of input 0" in summaries["mse_loss"]
    assert "result 0" in summaries["huber_loss"]
    assert "result 0" in summaries["fill_"]
    assert ", input 0" in summaries["neg_"]
    assert "rank 1 threw" in summaries["amin"]
    assert report["runs"][0]["always_refused"] == ["nonzero"]


def test_pending_terms_may_round_apart_on_a_steep_slope_but_not_lose_every_digit(stridecheck):
    """A row of zeros has its terms scaled by 2,900, and they cancel in the weight's gradient."""

    def norm_in(dtype):
        rows = vector(3, 2, 0, 0, 0, 0, dtype=dtype, layout={"shape": [3, 2]}, placements=PENDING)
        weight = vector(1, 1, dtype=dtype, placements={})
        return {"inputs": [rows, weight], "steps": [step("rms_norm", X, [2], weight=Y)], "gradient": {}}

    programs = {dtype: norm_in(dtype) for dtype in ("float32", "float16")}
    _, report = stridecheck.report("replay", *write_programs(stridecheck, programs))
    assert [replay["verdict"] for replay in report["runs"][0]["replays"]] == ["match", "mismatch"]


def test_a_search_finds_silent_faults_and_shrinks_them(stridecheck):
    status, report = stridecheck.report("run", "--subject", "dtensor", "--known", "none", "--cases", 60, "--seed", 1)
    silent = [finding for finding in report["findings"] if finding["verdict"] == "mismatch"]
    assert (status, bool(silent)) == (1, True)
    for finding in silent:
        assert (finding["elements"] <= 8, len(finding["case"]["steps"]) <= 2) == (True, True), finding["description"]
        assert finding["cause"], finding["description"]


def test_the_control_has_no_new_finding(stridecheck):
    status, report = stridecheck.report("run", "--subject", "dtensor-replicated", "--cases", 200, "--seed", 1)
    assert status == 0, report["findings"]
    assert report["runs"][0]["compared"] > 150


def test_a_script_fails_for_a_fault_and_passes_for_its_twin(stridecheck):
    twin = {"inputs": [vector(1, 2), vector(0, 0)], "steps": [step("mse_loss", X, Y, reduction="sum")], "gradient": {}}
    files = [FINDINGS / "dtensor-loss-gradient.json", *write_programs(stridecheck, {"twin": twin})]
    files += write_programs(stridecheck, {"control": twin}, subject="dtensor-replicated")
    done = stridecheck("export", "--out", "scripts", *files)
    assert done.returncode == 0, done.stderr
    scripts = [stridecheck.folder / f"scripts/{name}.py" for name in ("dtensor-loss-gradient", "twin", "control")]
    statuses, logs = run_scripts(scripts, preload=("torch", "torch.distributed.tensor"))
    assert statuses == [1, 0, 0], logs
    assert "WRONG: rank 0, 1 gradient of input" in logs[0]


def test_a_case_file_can_call_only_an_operator_of_the_subject(stridecheck):
    files = write_programs(stridecheck, {"save": {"inputs": [vector(1, 2)], "steps": [step("save", X, "written")]}})
    done = stridecheck("replay", *files)
    assert (done.returncode, (stridecheck.folder / "written").exists()) == (2, False)
    assert 'has no operator "save"' in done.stdout + done.stderr


def test_a_right_sharded_function_in_python_passes(stridecheck):
    status, report = stridecheck.report("run", "--subject", f"python:{MLP}", "--cases", 100, "--seed", 1)
    assert (status, report["verdicts"]["match"]) == (0, 100)


@pytest.mark.parametrize(
    ("right", "wrong", "tensor"),
    [
        ("y.detach(), group", "y.detach(), dist.ReduceOp.MAX, group", "y"),
        (', "gradient": {"tp": {"kind": "pending_sum"}}', "", "the gradient of x"),
    ],
)
def test_a_fault_in_a_sharded_function_in_python_is_found_and_replays(stridecheck, right, wrong, tensor):
    (stridecheck.folder / "planted.py").write_text(MLP.read_text().replace(right, wrong))
    status, report = stridecheck.report("run", "--subject", "python:planted.py", "--cases", 10, "--seed", 1)
    finding = report["findings"][0]
    assert (status, finding["verdict"]) == (1, "mismatch")
    assert f", {tensor}:" in finding["summary"]
    assert stridecheck("replay", finding["case_file"], "--subject", "python:planted.py").returncode == 1

"""The suite `parallel` in Python: its subjects, their scripts, and a user's own engine."""

import json

import pytest
from conftest import SOURCE
from scripts import run_scripts

EXAMPLE = SOURCE / "examples/python/split_mlp.py"
HEADS = {"key_value_heads": 2}
# Between them these have every kind of layer and of update, so the two loops for one device are compared on each too.
RICH = {"causal": True, "positions": True, "gated": True, "query_key_norm": True, "queries_per_key": 2, "tied": True}
DATA = {"micro_batches": 2, "rows": 2, "tokens": 4, "padding": True, "ignored_labels": True, "steps": [{}, {}]}
EXPERTS = {"experts": 4, "width": 4, "idle_expert": True, "balance_loss": True, "shared_expert": True}
BIASED = {
    **HEADS,
    "biases": True,
    "blocks": 2,
    "experts": 4,
    "idle_expert": True,
    "norm": "layer",
    "vocabulary": 4,
    "width": 5,
}
OVERFLOW = {"dtype": "float16", "scaling": {"initial": 4, "dynamic": True}, "steps": [{"overflow": {"holder": 1}}, {}]}

# Megatron does not wait for this evaluation's last send, whose receiver comes late.
UNAWAITED_SEND = {
    "mesh": {"pp": 2},
    "model": {"blocks": 4},
    "micro_batches": 4,
    "stages_per_rank": 2,
    "steps": [{"forward_only": True}],
    "engine": {
        "batch_p2p_comm": False,
        "overlap_p2p_comm": True,
        "overlap_p2p_comm_warmup_flush": True,
        "variable_seq_lengths": True,
    },
}
RIGHT_CASES = {
    "pipelining": [
        {"mesh": {"pp": 2}, "stages_per_rank": 2, "model": {"blocks": 3, **RICH}, "clip": 0.25, **DATA},
        {"mesh": {"pp": 2}, "model": {"several_outputs": True}, "engine": {"schedule": "GPipe", "fully_shard": True}},
    ],
    "tensor-parallel": [
        {"mesh": {"tp": 2}, "model": {**HEADS, **RICH}, "engine": {"sequence_parallel": True}, "adam": True, **DATA},
        {"mesh": {"tp": 2}, "model": {**HEADS, **EXPERTS}, "engine": {"loss_parallel": True}},
    ],
    "fsdp2": [
        {"mesh": {"ep": 2}, "model": {**EXPERTS, "experts_per_token": 2}, "clip": 0.25, "token_weighted": True, **DATA},
        {"mesh": {"dp": 2}, "resume": {"mesh": {"dp_replicate": 2}}, "momentum": 0.5, "steps": [{}, {}]},
        # Here an expert's whole gradient is 15 roundings too small in float32, on one device too.
        {"mesh": {"dp_replicate": 2}, "model": BIASED, "micro_batches": 2, "tokens": 4, "seed": 1046636443},
    ],
    "deepspeed": [
        {"mesh": {"pp": 2}, "model": {"biases": True, "norm": "layer", **RICH}, "engine": {"stage": 1}, **DATA},
        {"mesh": {"tp": 2}, "model": {**HEADS, "vocabulary": 3, "reused_mlp": True, "shared_scale": True}},
        {"mesh": {"pp": 2}, "model": {"norm": "batch", "reused_mlp": True}, "micro_batches": 2},
        {"mesh": {"cp": 2}, "model": {**HEADS, "causal": True, "label_smoothing": 0.25}, **DATA},
        {"mesh": {"ep": 2}, "model": EXPERTS, "engine": {"stage": 2}, **OVERFLOW},
    ],
    "megatron": [
        {"mesh": {"tp": 2}, "model": {**HEADS, **RICH}, "engine": {"sequence_parallel": True}, "clip": 0.25, **DATA},
        {"mesh": {"pp": 2}, "model": {"blocks": 2, "tied": True}, **OVERFLOW},
        {"mesh": {"ep": 2}, "model": EXPERTS, "adam": True, "engine": {"use_distributed_optimizer": True}},
        {"mesh": {"ep": 2, "tp": 2}, "model": {**HEADS, "experts": 2}, "engine": {"sequence_parallel": True}},
        {"mesh": {"tp": 2}, "model": {**HEADS, "dropout": True}, "tokens": 32},
        UNAWAITED_SEND,
    ],
}


def write_cases(stridecheck, subject, cases):
    names = [f"{subject}-{number}.json" for number in range(len(cases))]
    for name, case in zip(names, cases, strict=True):
        stored = {"format": 1, "suite": "parallel", "subject": subject, "case": case}
        (stridecheck.folder / name).write_text(json.dumps(stored))
    return names


def run_exported_scripts(stridecheck, names):
    """The statuses and logs are in the alphabetical order of the names."""
    assert stridecheck("export", *names, "--out", "scripts").returncode == 0
    return run_scripts(sorted((stridecheck.folder / "scripts").glob("*.py")), ("torch", "torch._dynamo"))


def verdicts_of(report):
    return [(replay["verdict"], replay["summary"]) for run in report["runs"] for replay in run["replays"]]


@pytest.mark.parametrize("subject", RIGHT_CASES)
def test_each_adapter_matches_along_each_of_its_axes(stridecheck, subject):
    status, report = stridecheck.report("replay", *write_cases(stridecheck, subject, RIGHT_CASES[subject]))
    assert verdicts_of(report) == [("match", "")] * len(RIGHT_CASES[subject])
    assert status == 0
    assert any("process groups" in workaround for workaround in report["runs"][0]["workarounds"])


def test_a_script_shows_a_fault_and_passes_its_twin(stridecheck):
    """The fault is in every release: the loss of each rank is smoothed over its own words."""
    smoothed = {"model": {**HEADS, "vocabulary": 4, "label_smoothing": 0.25}}
    names = write_cases(stridecheck, "megatron", [{"mesh": {"tp": 2}, **smoothed}, {"mesh": {"dp": 2}, **smoothed}])
    statuses, logs = run_exported_scripts(stridecheck, names)
    assert statuses == [1, 0], logs
    assert "WRONG: rank 0, step 1 losses of share 0" in logs[0]
    assert "ok: rank 1, step 1 gradient head.logits.weight" in logs[1]


def test_a_script_shows_a_fault_that_no_single_element_shows(stridecheck):
    """DeepSpeed clips by the norm of one shard, which makes this update a fifth too large."""
    clipped = {"clip": 0.25, "dtype": "bfloat16", "model": {**HEADS, "width": 3}}
    names = write_cases(stridecheck, "deepspeed", [{"mesh": {"tp": 2}, **clipped}, {"mesh": {"dp": 2}, **clipped}])
    statuses, logs = run_exported_scripts(stridecheck, names)
    assert statuses == [1, 0], logs
    wrong = [line for line in logs[0].splitlines() if line.startswith("WRONG")]
    assert wrong
    assert all("as a whole its change is +" in line for line in wrong)


def test_a_script_lets_no_rounding_explain_a_frozen_weight_that_moves(stridecheck):
    """`SequenceParallel` trains a frozen norm, here by less than bfloat16 could round it."""
    frozen = {"mesh": {"tp": 2}, "dtype": "bfloat16", "model": {**HEADS, "frozen": ["head"]}}
    names = write_cases(stridecheck, "tensor-parallel", [{**frozen, "engine": {"sequence_parallel": True}}, frozen])
    statuses, logs = run_exported_scripts(stridecheck, names)
    assert statuses == [1, 0], logs
    assert "WRONG: rank 0, step 1 weight head.norm.weight" in logs[0]


def test_a_script_with_dropout_still_sees_a_frozen_weight_move(stridecheck):
    frozen = {"mesh": {"tp": 2}, "model": {**HEADS, "frozen": ["head"], "dropout": True}, "tokens": 32}
    kept = write_cases(stridecheck, "megatron", [frozen])
    moved = write_cases(stridecheck, "tensor-parallel", [{**frozen, "engine": {"sequence_parallel": True}}])
    statuses, logs = run_exported_scripts(stridecheck, kept + moved)
    assert statuses == [0, 1], logs
    assert "ok: rank 0, step 1 weight head.norm.weight" in logs[0]
    assert "WRONG: rank 0, step 1 weight head.norm.weight" in logs[1]


def test_an_own_engine_passes_and_says_what_it_saw(stridecheck):
    status, report = stridecheck.report("run", "--subject", f"python:{EXAMPLE}", "--cases", 20, "--seed", 1)
    (run,) = report["runs"]
    assert (status, run["suite"], run["verdicts"]["match"]) == (0, "parallel", 20)
    assert 0 < run["sensitivity"]["float32"] <= 0.001
    assert any("bfloat16" in line and "float8" in line for line in run["excluded"])


def test_a_fault_in_an_own_engine_is_shrunk_to_its_axis(stridecheck):
    faulty = EXAMPLE.read_text().replace("summed(gradient, tp)", "gradient").replace('{"losses":', '{"loss":')
    (stridecheck.folder / "mine.py").write_text(faulty)
    status, report = stridecheck.report("run", "--subject", "python:mine.py", "--cases", 6, "--seed", 1)
    (finding,) = report["findings"]
    assert (status, finding["verdict"], finding["trigger"]) == (1, "mismatch", ["tp"])
    assert "gradient of block0.mlp_norm.weight" in finding["summary"]
    assert any('Name it "losses"' in warning for warning in report["runs"][0]["warnings"])


def test_a_trace_does_not_blame_the_head_that_deepspeeds_pipeline_has_split(stridecheck):
    case = SOURCE / "properties/findings/deepspeed-tied-gradient-set-aside.json"
    status, report = stridecheck.report("replay", case)
    (finding,) = report["findings"]
    assert (status, finding["location"]["phase"]) == (1, "backward")

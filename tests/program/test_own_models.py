"""What a run on a user's own model sees, and what it says of that."""

import importlib.util
import json

import pytest
from conftest import SOURCE

SUBJECTS = SOURCE / "tests/program/subjects"
WEIGHTS_ONLY = f"python:{SUBJECTS}/weights_only.py"


def run(stridecheck, subject, model, cases, *options, fault=""):
    stridecheck.environment["FAULT"] = fault
    arguments = ("--subject", subject, "--model", f"{SUBJECTS}/nets.py:{model}", "--cases", cases, "--seed", 1)
    return stridecheck.report("run", *arguments, "--no-saved", *options)


def replay(stridecheck, subject, model, case, *options, fault=""):
    """Returns the finding's text, or "match"."""
    stridecheck.environment["FAULT"] = fault
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "model", "case": case}))
    arguments = ("--subject", subject, "--model", f"{SUBJECTS}/nets.py:{model}", *options)
    _, report = stridecheck.report("replay", "case.json", *arguments)
    for finding in report["findings"]:
        return " ".join([finding["verdict"], finding["summary"], *finding["details"]])
    return report["runs"][0]["replays"][0]["verdict"]


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")
def test_two_percent_is_found_in_a_bfloat16_llama_from_its_weights_alone(stridecheck):
    stridecheck.environment["FAULTY_DTYPES"] = "bfloat16"
    status, report = run(stridecheck, WEIGHTS_ONLY, "llama", 12, fault="factor:1.02:q_proj")
    assert status == 1
    [finding] = report["findings"]
    assert "q_proj.weight" in finding["summary"]
    assert finding["details"][-1] == "pattern: the update is the right one times 1.02"


def test_a_fault_of_the_stated_size_is_found_in_each_16_bit_dtype(stridecheck):
    status, report = run(stridecheck, WEIGHTS_ONLY, "mlp", 24)
    [stated] = report["runs"]
    assert (status, stated["unseen"]["float16"]) == (0, [])
    assert "not drawn: loss_scaling" in stated["excluded"]
    for dtype, sign in (("bfloat16", 1), ("float16", -1)):
        errors = stated["sensitivity_by_parameter"][dtype]
        worst = max(errors, key=errors.get)
        assert errors[worst] == stated["sensitivity"][dtype] <= 0.03
        stridecheck.environment["FAULTY_DTYPES"] = dtype
        status, report = run(stridecheck, WEIGHTS_ONLY, "mlp", 24, fault=f"factor:{1 + sign * errors[worst]}:{worst}")
        assert status == 1
        assert worst in report["findings"][0]["summary"]


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        ("takes_one_rank", "rank 1's local gradient"),
        ("loses_micro_batch", "pattern: micro-batch 1 is lost"),
        ("drops_a_row", "only 1 of 16 rows is wrong: 0"),
    ],
)
def test_a_pattern_is_named_in_bfloat16(stridecheck, fault, pattern):
    case = {"dtype": "bfloat16", "accumulation": 2, "steps": [{"loss_factor": 4096}]}
    assert pattern in replay(stridecheck, WEIGHTS_ONLY, "mlp", case, fault=fault)


def test_a_fault_that_needs_a_second_step_is_found_in_bfloat16(stridecheck):
    stridecheck.environment["FAULTY_DTYPES"] = "bfloat16"
    status, report = run(stridecheck, WEIGHTS_ONLY, "mlp", 24, fault="keeps_gradients")
    assert status == 1
    assert report["findings"][0]["trigger"] == ["bfloat16", "several_steps"]


def test_buffers_are_compared(stridecheck):
    case = {"dtype": "bfloat16", "float32_buffers": True, "learning_rate": 0.0625}
    assert "buffer 2.running_var" in replay(stridecheck, WEIGHTS_ONLY, "with_buffers", case, fault="spoils_variance")
    assert "buffer 1.frequencies" in replay(stridecheck, WEIGHTS_ONLY, "with_buffers", case, fault="casts_buffers")
    status, report = run(stridecheck, "ddp", "with_buffers", 20)
    assert status == 0
    assert {"features/float32_buffers", "features/autocast"} <= report["runs"][0]["coverage"].keys()


def test_a_sparse_buffer_is_compared(stridecheck):
    assert replay(stridecheck, WEIGHTS_ONLY, "with_a_sparse_buffer", {}) == "match"
    assert "buffer 1.adjacency" in replay(
        stridecheck, WEIGHTS_ONLY, "with_a_sparse_buffer", {}, fault="doubles_buffers"
    )


def test_the_profile_counts_the_references_plain_runs(stridecheck):
    _, report = run(stridecheck, WEIGHTS_ONLY, "slow_to_build", 2)
    spent = report["runs"][0]["profile"]["reference"]
    assert spent["count"] == 2
    assert spent["seconds"] >= 2 * 0.2


def test_an_engine_that_casts_a_generated_models_float32_buffer_fails(stridecheck):
    stridecheck.environment["FAULT"] = "casts_buffers"
    status, report = stridecheck.report(
        "run", "--subject", WEIGHTS_ONLY, *"--suite sharding --cases 30 --seed 1".split()
    )
    assert (status, [finding["trigger"] for finding in report["findings"]]) == (1, [["float32_buffers"]])


def test_a_loss_that_calls_a_collective_is_compared_with_the_joined_batch(stridecheck):
    status, report = run(stridecheck, "ddp", "token_weighted", 20)
    assert (status, report["runs"][0]["warnings"]) == (0, [])
    assert "reference: joined, because" in " ".join(report["runs"][0]["notes"])


def test_a_mean_of_means_passes_with_a_warning_and_fails_the_joined_reference(stridecheck):
    status, report = run(stridecheck, "ddp", "mean_of_means", 2)
    assert status == 0
    assert "pass --reference joined" in report["runs"][0]["warnings"][0]
    status, report = run(stridecheck, "ddp", "mean_of_means", 2, "--reference", "joined")
    assert (status, report["findings"][0]["verdict"]) == (1, "mismatch")
    assert report["findings"][0]["replay"].count("--reference joined") == 1


def test_a_wrong_backward_differs_from_the_reference_module(stridecheck):
    assert "the right one times 1.5" in replay(stridecheck, "ddp", "with_a_reference", {})


def test_recomputation_trains_in_bfloat16_under_ddp(stridecheck):
    assert replay(stridecheck, "ddp", "recomputed", {"dtype": "bfloat16", "learning_rate": 0.0625}) == "match"


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="deepspeed is not installed")
def test_a_catalogued_fault_is_explained_once_and_the_run_keeps_to_its_config(stridecheck):
    zero = {"stage": "auto", "elastic_checkpoint": True, "overlap_comm": True}
    (stridecheck.folder / "config.json").write_text(json.dumps({"zero_optimization": zero}))
    arguments = ("--subject", "deepspeed", "--model", f"{SUBJECTS}/nets.py:mlp", "--config", "config.json")
    done = stridecheck("run", *arguments, *"--suite checkpoint --cases 6 --seed 1 --json report.json".split())
    findings = json.loads((stridecheck.folder / "report.json").read_text())["findings"]
    assert [finding["cause"] for finding in findings] == ["deepspeed-elastic-checkpoint"] * 2
    assert all(finding["case"]["engine"]["overlap_comm"] for finding in findings)
    for text in ("NEW ", "workaround: leave it off", "Also from deepspeed-elastic-checkpoint"):
        assert done.stdout.count(text) == 1


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")
def test_a_drawn_config_is_shrunk_to_the_key_that_a_fault_needs_and_replays_by_itself(stridecheck):
    stridecheck.environment["FAULT"] = "factor:2:q_proj.bias"
    arguments = ("--subject", WEIGHTS_ONLY, "--model", "hf:llama", "--cases", 2, "--seed", 1)
    status, report = stridecheck.report("run", *arguments)
    [finding] = report["findings"]
    assert (status, finding["trigger"]) == (1, ["attention_bias"])
    assert finding["case"]["model"] == {"type": "llama", "config": {"attention_bias": True}}

    unfit = {"model": {"type": "llama", "config": {"hidden_size": 15, "num_attention_heads": 4}}}
    (stridecheck.folder / "unfit.json").write_text(json.dumps({"format": 1, "suite": "model", "case": unfit}))
    done = stridecheck("replay", finding["case_file"], "unfit.json", "--subject", WEIGHTS_ONLY)
    assert "FAILED mismatch" in done.stdout
    assert "unfit.json: not run: one device cannot train this config" in done.stdout + done.stderr

"""The built-in engines, and their exported scripts."""

import importlib.util
import json
from pathlib import Path

import pytest
from conftest import SOURCE
from scripts import run_scripts

EXAMPLES = SOURCE / "examples/python"
REGRESSIONS = SOURCE / "properties/regressions"


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} is not installed")


@pytest.mark.parametrize("subject", ["ddp", "fsdp", "fsdp2", "tensor-parallel"])
def test_pytorchs_engines_have_no_fault_but_the_known_ones(stridecheck, subject):
    done = stridecheck("run", "--subject", subject, "--cases", 12, "--seed", 1, "--verbose")
    assert done.returncode == 0, done.stdout
    assert "workaround: fresh memory holds NaN" in done.stdout


def test_ddp_matches_where_a_norm_rounds_to_16_bits_and_where_a_complex_weight_is_whole(stridecheck):
    pair = {"parameters": [{"layout": {"shape": [2]}}]}
    without_masters = {"dtype": "bfloat16", "master_weights": False, "clip": 0.5}
    cases = [
        {**without_masters, "layers": [pair, {**pair, "dtype": "float32"}]},
        {"layers": [{"dtype": "complex64", "parameters": [{}]}], "ranks_start_apart": True, "seed": 2918443118},
    ]
    for index, case in enumerate(cases):
        stored = {"format": 1, "suite": "sharding", "subject": "ddp", "case": {"operation": "train", **case}}
        (stridecheck.folder / f"{index}.json").write_text(json.dumps(stored))
    status, report = stridecheck.report("replay", "0.json", "1.json")
    assert (status, report["verdicts"]["match"]) == (0, 2)


def replay_chain_on_ddp(stridecheck, kinds, seeds, suite="sharding", **members):
    """Each layer takes the output of the one before. It returns the exit status, and the count of each verdict."""
    layers = [{"kind": kind, "chained": index > 0} for index, kind in enumerate(kinds)]
    for seed in seeds:
        case = {"operation": "train", "layers": layers, "seed": seed, **members}
        (stridecheck.folder / f"{seed}.json").write_text(json.dumps({"format": 1, "suite": suite, "case": case}))
    status, report = stridecheck.report("replay", *(f"{seed}.json" for seed in seeds), "--subject", "ddp")
    return status, report["verdicts"]


def test_an_overflow_in_the_references_own_attention_is_no_finding(stridecheck):
    kinds = ["gated_mlp", "gated_mlp", "encoder"]
    members = {"width": 2, "steps": [{}] * 4, "dtype": "float16", "optimizer": "adam", "scaling": {"initial": 2}}
    status, verdicts = replay_chain_on_ddp(stridecheck, kinds, [42624783], "loss-scaling", **members)
    assert (status, verdicts["inconclusive"]) == (0, 1)


@pytest.mark.parametrize("second", ["gated_mlp", "attention"])
def test_what_fused_attention_rounds_in_its_backward_pass_is_no_finding(stridecheck, second):
    """Gated MLPs make the scores large. An attention makes the tokens alike, so that their scores are tied too."""
    kinds = ["gated_mlp", second, "gated_mlp" if second == "attention" else "linear", "encoder"]
    status, verdicts = replay_chain_on_ddp(stridecheck, kinds, range(60), tokens=3, width=4)
    assert status == 0
    assert verdicts["match"] > 30


def test_scores_that_float32_cannot_hold_to_a_unit_are_inconclusive(stridecheck):
    """The kernel's gradient may be NaN here, in plain PyTorch too."""
    kinds = ["gated_mlp", "gated_mlp", "gated_mlp", "encoder"]
    status, verdicts = replay_chain_on_ddp(stridecheck, kinds, range(10), dtype="bfloat16", tokens=3, width=8)
    assert (status, verdicts["inconclusive"]) == (0, 10)


@needs("deepspeed")
def test_no_case_gets_the_linear_function_that_zero_3_has_left_behind(stridecheck):
    (stridecheck.folder / "leaves_linear.py").write_text(
        "import torch\n"
        "from deepspeed.runtime.zero.linear import zero3_linear_wrap\n"
        "from stridecheck.worker.subjects import ddp\n"
        "class Engine(ddp.Engine):\n"
        "    def __init__(self, *arguments):\n"
        "        assert torch.nn.functional.linear is not zero3_linear_wrap\n"
        "        torch.nn.functional.linear = zero3_linear_wrap\n"
        "        super().__init__(*arguments)\n"
    )
    case = {"operation": "train", "world": 2, "layers": [{"kind": "linear"}]}
    stored = {"format": 1, "suite": "sharding", "case": case, "history": [{"case": case, "times": 1}]}
    (stridecheck.folder / "case.json").write_text(json.dumps(stored))
    status, report = stridecheck.report("replay", "case.json", "--subject", "python:leaves_linear.py")
    assert (status, report["verdicts"]["match"]) == (0, 1)


def test_fsdp2_is_read_whole_from_short_and_empty_shards_beside_a_large_one(stridecheck):
    layers = [{"parameters": [{"layout": {"shape": shape}}]} for shape in ([1], [7, 2], [70001], [4], [6])]
    case = {"operation": "train", "world": 3, "layers": layers}
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "sharding", "case": case}))
    status, report = stridecheck.report("replay", "case.json", "--subject", "fsdp2")
    assert (status, report["verdicts"]["match"]) == (0, 1)


def test_fsdp_resumes_from_a_sharded_state_dict_on_fewer_or_more_ranks(stridecheck):
    case = {"operation": "train", "layers": [{"kind": "linear"}], "width": 6, "momentum": 0.5, "steps": [{}, {}]}
    case |= {"world": 3, "engine": {"state_dict": "sharded"}}
    for key in ("world_before", "world_after"):
        stored = {"format": 1, "suite": "checkpoint", "subject": "fsdp", "case": {**case, "resume": {key: 2}}}
        (stridecheck.folder / f"{key}.json").write_text(json.dumps(stored))
    done = stridecheck("replay", "world_before.json", "world_after.json")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("subject", ["fsdp", "fsdp2"])
def test_a_missing_numpy_is_no_finding(stridecheck, subject):
    (stridecheck.folder / "numpy.py").write_text("raise ModuleNotFoundError('there is none', name='numpy')")
    stridecheck.environment["PYTHONPATH"] = str(stridecheck.folder)
    done = stridecheck("run", "--subject", subject, "--suite", "checkpoint")
    assert done.returncode == 2
    assert "-m pip install numpy" in done.stderr


@needs("deepspeed")
def test_deepspeed_is_found_to_fail_from_drawn_cases(stridecheck):
    options = "--subject deepspeed --suite loss-scaling --known none --cases 4 --seed 1"
    status, report = stridecheck.report("run", *options.split())
    assert status == 1
    assert all(finding["trigger"] and finding["elements"] <= 16 for finding in report["findings"])


@needs("deepspeed")
@needs("transformers")
def test_gpt2_trains_under_the_example_config(stridecheck):
    options = f"--model {EXAMPLES}/gpt2.py:build --config {EXAMPLES}/ds_config.json --cases 5 --seed 1"
    status, report = stridecheck.report("run", "--subject", "deepspeed", *options.split())
    assert (status, report["verdicts"]["match"]) == (0, 5)
    assert report["runs"][0]["coverage"]["features/offload_optimizer.device=cpu"] == 5


@needs("deepspeed")
def test_a_catalogued_fault_that_a_config_cannot_avoid_fails_the_run(stridecheck):
    config = {
        "fp16": {"enabled": True, "loss_scale": 128},
        "gradient_clipping": 0,
        "optimizer": {"type": "SGD"},
        "prescale_gradients": True,
        "gradient_predivide_factor": 2,
        "zero_optimization": {"stage3_param_persitence_threshold": 1e4},
    }
    (stridecheck.folder / "config.json").write_text(json.dumps(config))
    options = "--subject deepspeed --config config.json --suite loss-scaling --cases 1 --seed 2"
    status, report = stridecheck.report("run", *options.split())
    assert status == 1
    [finding] = [finding for finding in report["findings"] if not finding["known"]]
    assert finding["cause"] == "deepspeed-float16-without-zero"
    assert (finding["case"]["scaling"], finding["case"]["engine"]["prescale_gradients"]) == ({"initial": 128}, True)
    assert report["fixed"] == []
    assert 'did you mean "stage3_param_persistence_threshold"' in " ".join(report["runs"][0]["notes"])


@needs("deepspeed")
def test_a_script_exits_1_while_its_fault_is_there(stridecheck):
    expected = {
        "deepspeed-stage-0-float16": 1,
        "deepspeed-stage-0-float16.twin": 0,
        "../findings/deepspeed-round-robin-gradients": 1,
        "gloo-all-reduce-gaps": 1,
        "gloo-all-reduce-gaps.twin": 0,
        "optimate-251-row-parallel": 1,
        "metaseq-3-resume-in-window.twin": 0,
        "pytorch-115710-overflow-with-offload": 0,
    }
    done = stridecheck("export", *(REGRESSIONS / f"{name}.json" for name in expected), "--out", "scripts")
    assert done.returncode == 0, done.stderr
    scripts = [stridecheck.folder / f"scripts/{Path(name).name}.py" for name in expected]
    statuses, outputs = run_scripts(scripts, preload=["torch._dynamo", "deepspeed"])
    assert statuses == list(expected.values()), outputs
    for script, status, output in zip(scripts, statuses, outputs, strict=True):
        assert "stridecheck" not in script.read_text()
        assert "expected" in output
        assert ("WRONG" in output) == (status == 1)


def test_a_script_for_a_mistaken_call_expects_an_error(stridecheck):
    call = {"operation": "broadcast", "shape": [2], "root": 2}
    case = {"format": 1, "suite": "collectives", "subject": "gloo", "case": call}
    (stridecheck.folder / "case.json").write_text(json.dumps(case))
    done = stridecheck("export", "case.json", "--out", ".")
    assert done.returncode == 0, done.stderr
    assert "root 2 is not one of 2 ranks" in (stridecheck.folder / "case.py").read_text()
    [status], [output] = run_scripts([stridecheck.folder / "case.py"])
    assert status == 0
    assert "invalid root rank" in output


def test_text_from_a_case_file_stays_a_comment_in_its_script(stridecheck):
    case = json.loads((REGRESSIONS / "gloo-all-reduce-gaps.json").read_text()) | {"trigger": ["a\nraise Evil\r"]}
    (stridecheck.folder / "case.json").write_text(json.dumps(case))
    script = stridecheck("export", "case.json").stdout
    assert [line[0] for line in script.splitlines() if "Evil" in line] == ["#"]
    assert "no script for" in stridecheck("export", "case.json", "--subject", "safe").stderr

"""Whole jobs under the three trainers. Their catalogued faults prove that each comparison can fail."""

import importlib.util
import json

import pytest
from conftest import SOURCE

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["transformers", "accelerate", "lightning", "deepspeed", "peft"])),
    reason="Transformers, Accelerate, Lightning, DeepSpeed or PEFT is not installed",
)

FINDINGS = SOURCE / "properties/findings"
STACKS = SOURCE / "properties/stacks"
# It has unequal token counts, a short window, a second epoch, evaluation, and a resume within an epoch.
JOB = {
    "model": {"type": "llama", "config": {"padding": True, "ignored_labels": True, "attention_dropout": 0.3}},
    "accumulation": 2,
    "steps": [{}, {"micro_batches": 1}, {}],
    "resume": {"after_steps": 1},
    "optimizer": "adamw",
    "epsilon": 1,
    "learning_rate": 0.25,
    "rate_schedule": "halving",
}
OPTIONS = {
    "ddp": {},
    "fsdp": {"use_orig_params": True, "auto_wrap": True},
    "fsdp2": {"shard_each_layer": True, "reads_state_dict": True},
    "deepspeed": {"stage": 3, "auto_values": True},
}


def write_job(stridecheck, subject, strategy):
    engine = {"from_pretrained": True, "evaluates": True, **OPTIONS[strategy]}
    case = {**JOB, "operation": strategy, "engine": engine}
    path = stridecheck.folder / f"{strategy}.json"
    path.write_text(json.dumps({"format": 1, "suite": "model", "subject": subject, "case": case}))
    return path


@pytest.mark.parametrize(
    ("subject", "strategies", "causes"),
    [
        (
            "trainer",
            ["ddp", "fsdp2", "deepspeed"],
            ["trainer-ignored-count", "trainer-hidden-shift", "trainer-renamed-weights"],
        ),
        ("accelerate", ["ddp", "fsdp", "deepspeed"], ["accelerate-sharded-optimizer-state"]),
        ("lightning", ["ddp", "fsdp"], ["lightning-divided-twice"]),
    ],
)
def test_right_jobs_match_and_catalogued_faults_are_named(stridecheck, subject, strategies, causes):
    jobs = [write_job(stridecheck, subject, strategy) for strategy in strategies]
    _, report = stridecheck.report("replay", *jobs, *(FINDINGS / f"{cause}.json" for cause in causes))
    verdicts = [replay["verdict"] for replay in report["runs"][0]["replays"]]
    assert verdicts == ["match"] * len(jobs) + ["mismatch"] * len(causes), report["findings"]
    assert [finding["cause"] for finding in report["findings"]] == causes
    assert report["runs"][0]["warnings"] == []


def test_a_tie_in_a_batch_norm_that_magnifies_rounding_gives_no_alarm(stridecheck):
    """Accelerate's autocast changes only the end of the forward pass, so both sides have the tie."""
    case = {
        "operation": "fsdp",
        "engine": {"use_orig_params": True},
        "model": {"type": "resnet", "config": {"downsample_in_first_stage": True}},
        "dtype": "bfloat16",
        "accumulation": 2,
        "learning_rate": 4,
        "seed": 682992783,
        "steps": [{"loss_factor": 2**18}],
    }
    stored = {"format": 1, "suite": "model", "subject": "accelerate", "case": case}
    (stridecheck.folder / "case.json").write_text(json.dumps(stored))
    _, report = stridecheck.report("replay", "case.json")
    assert [replay["verdict"] for replay in report["runs"][0]["replays"]] == ["match"], report["findings"]


def test_a_config_chooses_the_strategy_and_its_auto_is_left_to_the_trainer(stridecheck):
    config = {"gradient_accumulation_steps": "auto", "zero_optimization": {"stage": 2, "reduce_bucket_size": "auto"}}
    (stridecheck.folder / "ds_config.json").write_text(json.dumps(config))
    status, report = stridecheck.report(*"run --subject trainer --config ds_config.json --cases 1 --seed 1".split())
    assert status == 0
    assert {"operations/deepspeed", "features/stage=2", "features/auto_values"} <= report["runs"][0]["coverage"].keys()


def test_the_audio_models_report_reproduces_under_accelerate(stridecheck):
    cases = [STACKS / "accelerate-2106.json", STACKS / "accelerate-2106.twin.json"]
    _, report = stridecheck.report("replay", *cases, "--model", f"{STACKS}/models.py:accelerate_2106")
    faulty, twin = report["runs"][0]["replays"]
    assert "storage_offset divisible by 2" in faulty["summary"]
    assert twin["verdict"] == "match"

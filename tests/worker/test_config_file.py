"""A ds_config.json, as people write it."""

import json
import os

import pytest

os.environ.setdefault("DS_ACCELERATOR", "cpu")
pytest.importorskip("deepspeed")

from stridecheck.worker.errors import Unusable
from stridecheck.worker.subjects.zero import spec
from stridecheck.worker.subjects.zero_file import pin_config

CLEAN = {
    "bf16": {"enabled": True},
    "gradient_clipping": 0.5,
    "gradient_accumulation_steps": 4,
    "zero_optimization": {"stage": 3, "sub_group_size": 1000000000, "offload_optimizer": {"device": "cpu"}},
}
TEXT = json.dumps(CLEAN, indent=2)


@pytest.fixture
def pin(tmp_path):
    def read(content, notes=None, name="config.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        pinned = pin_config(spec(), str(tmp_path / name), [] if notes is None else notes)["pinned"]
        return {**pinned, "engine": {name: value for name, value in pinned["engine"].items() if value != "free"}}

    return read


def test_a_clean_config_pins_what_it_sets(pin):
    pinned = pin(TEXT)
    assert pinned["engine"] == {"stage": 3, "sub_group_size": 10**9, "offload_optimizer.device": "cpu"}
    assert (pinned["dtype"], pinned["clip"], pinned["accumulation"]) == ("bfloat16", 0.5, 4)


@pytest.mark.parametrize(
    "written",
    [
        TEXT.replace("1000000000", "1e9"),
        TEXT.replace("1000000000", '"1e9"'),
        TEXT.replace(": 4,", ': "4",').replace("0.5", '"0.5"'),
        TEXT.replace("\n", " // why\r\n"),
        TEXT.replace("true", "true /* why */,").replace('"cpu"', '"CPU",'),
        TEXT.replace("bf16", "bfloat16"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps({**CLEAN, "zero_optimization": {"stage": 3, "sub_group_size": 1e9, "cpu_offload": True}}),
    ],
)
def test_every_spelling_gives_the_same_pins(pin, written):
    assert json.dumps(pin(written), sort_keys=True) == json.dumps(pin(TEXT), sort_keys=True)


def test_auto_is_left_to_be_drawn(pin):
    pinned = pin('{"fp16": {"enabled": "auto"}, "gradient_clipping": "auto", "zero_optimization": {"stage": "auto"}}')
    assert pinned["engine"] == {"stage": "auto"}
    assert not {"dtype", "clip"} & set(pinned)


def test_no_key_is_dropped_in_silence(pin):
    notes = []
    pin('{"gradient_cliping": 1, "scheduler": {"type": "WarmupLR"}, "fp16": {"histeresis": 1}}', notes)
    for part in ('did you mean "gradient_clipping"', 'did you mean "fp16.hysteresis"', "not tested: scheduler"):
        assert part in " ".join(notes)


def warnings_of(notes):
    return [note for note in notes if note.startswith("warning: ")]


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"BF16": {"enabled": True}}, "BF16"),
        ({"fp32_allreduce": True}, "fp32_allreduce"),
        ({"overlap_comm": True}, "zero_optimization.overlap_comm"),
        ({"Zero_Optimization": {"stage": 3}}, "Zero_Optimization"),
        ({"bf16.enabled": True}, "enabled"),
        ({"zero_optimization": {"cpu_offload_use_pin_memory": True}}, "cpu_offload_use_pin_memory"),
    ],
)
def test_what_deepspeed_ignores_pins_nothing_and_gets_a_warning(pin, config, key):
    notes = []
    assert pin(json.dumps(config), notes) == pin('{"steps_per_print": 1}')
    [warning] = warnings_of(notes)
    assert "DeepSpeed ignores" in warning
    assert key in warning


def test_what_deepspeed_would_refuse_still_runs_with_a_warning(pin):
    notes = []
    zero = {"stage": 2, "gradient_clipping": 3, "offload_optimizer": {"device": "CPU"}}
    pinned = pin(json.dumps({"zero_optimization": zero, "fp16": {"enabled": 1, "loss_scale": 0.5}}), notes)
    assert (pinned["dtype"], pinned["engine"]["offload_optimizer.device"], pinned["clip"]) == ("float16", "cpu", 1)
    for part in ('refuse the key "zero_optimization.gradient_clipping"', "refuse 'CPU'", "tested as 1, not 0.5"):
        assert part in " ".join(warnings_of(notes))


def test_untested_keys_that_change_the_numbers_are_told_apart_from_monitors(pin):
    notes = []
    config = {"disable_allgather": True, "fp16": {"consecutive_hysteresis": True}}
    pin(json.dumps({**config, "tensorboard": {"enabled": True}}), notes)
    [warning] = warnings_of(notes)
    assert warning.endswith("are not tested: disable_allgather, fp16.consecutive_hysteresis")


def test_accelerates_file_pins_what_accelerate_would_give_deepspeed(pin):
    section = "deepspeed_config:\n  zero_stage: 3\n  offload_optimizer_device: cpu\n  gradient_accumulation_steps: 2\n"
    pinned = pin(f"distributed_type: DEEPSPEED\nmixed_precision: bf16\n{section}", name="accelerate.yaml")
    assert pinned["engine"] == {"stage": 3, "offload_optimizer.device": "cpu"}
    assert (pinned["dtype"], pinned["accumulation"]) == ("bfloat16", 2)
    assert pin("distributed_type: DEEPSPEED\nmixed_precision: no\n", name="plain.yml")["engine"] == {"stage": 2}


def test_accelerate_fills_in_the_file_that_it_names(pin, tmp_path):
    (tmp_path / "own.json").write_text('{"fp16": {"enabled": "auto"}, "zero_optimization": {"stage": 1}}')
    section = f"deepspeed_config:\n  deepspeed_config_file: {tmp_path}/own.json\n"
    pinned = pin(f"distributed_type: DEEPSPEED\nmixed_precision: fp16\n{section}", name="accelerate.yaml")
    assert (pinned["dtype"], pinned["engine"]) == ("float16", {"stage": 1})


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "no JSON object"),
        ("[1]", "no JSON object"),
        (TEXT[:-20], "config.json"),
        ('{"a": 1, "a": 2}', "Duplicate"),
        ('{"zero_optimization": {"stage": 4}}', "stage"),
        ('{"zero_optimization": {"stage": 2, "reduce_bucket_size": "big"}}', "reduce_bucket_size"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "cannot be simultaneously enabled"),
        ('{"gradient_clipping": -1}', "gradient_clipping is -1"),
    ],
)
def test_a_broken_config_is_refused_with_the_cause(pin, written, message):
    with pytest.raises(Unusable, match=message):
        pin(written)

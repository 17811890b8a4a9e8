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
    def read(content, notes=None):
        (tmp_path / "config.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        return pin_config(spec(), str(tmp_path / "config.json"), [] if notes is None else notes)["pinned"]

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


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "no JSON object"),
        ("[1]", "no JSON object"),
        (TEXT[:-20], "config.json"),
        ('{"a": 1, "a": 2}', "Duplicate"),
        ('{"zero_optimization": {"stage": 4}}', "stage"),
        ('{"zero_optimization": {"stage": 2, "reduce_bucket_size": "big"}}', "reduce_bucket_size"),
        ('{"fp16": {"enabled": true}, "bf16": {"enabled": true}}', "both enabled"),
        ('{"gradient_clipping": -1}', "gradient_clipping is -1"),
    ],
)
def test_a_broken_config_is_refused_with_the_cause(pin, written, message):
    with pytest.raises(Unusable, match=message):
        pin(written)

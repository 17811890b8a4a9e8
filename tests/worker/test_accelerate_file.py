"""Accelerate's config, for the engines of PyTorch."""

import pytest
from stridecheck.worker.errors import Unusable
from stridecheck.worker.subjects import ddp, fsdp, fsdp2

pytest.importorskip("yaml")

FSDP = """
distributed_type: FSDP
mixed_precision: bf16
fsdp_config:
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_sync_module_states: false
"""


@pytest.fixture
def pin(tmp_path):
    def read(subject, text, notes=None, encoding="utf-8"):
        (tmp_path / "config.yaml").write_text(text, encoding=encoding)
        settings = {"config": str(tmp_path / "config.yaml"), "device": "cpu"}
        pinned = subject.apply_settings(subject.spec(), settings, [] if notes is None else notes)["pinned"]
        return {**pinned, "engine": {name: value for name, value in pinned["engine"].items() if value != "free"}}

    return read


def test_mixed_precision_under_ddp_is_autocast(pin):
    pinned = pin(ddp, "distributed_type: MULTI_GPU\nmixed_precision: fp16\n")
    assert (pinned["dtype"], pinned["autocast"], pinned["scaling"]["dynamic"]) == ("float16", True, True)


@pytest.mark.parametrize(
    "line", ["sharding_strategy: SHARD_GRAD_OP", "sharding_strategy: 2", "reshard_after_forward: SHARD_GRAD_OP"]
)
def test_the_first_fsdp_takes_its_strategy_in_each_form(pin, line):
    engine = pin(fsdp, f"{FSDP}  fsdp_{line}\n")["engine"]
    assert engine == {"sharding_strategy": "SHARD_GRAD_OP", "use_orig_params": True, "auto_wrap": True}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_fsdp2_pins_what_it_has_and_warns_of_the_rest(pin, encoding):
    notes = []
    text = f"{FSDP}  fsdp_version: 2\n  fsdp_reshard_after_forward: false\n  fsdp_activation_checkpointing: true\n"
    pinned = pin(fsdp2, text.replace("\n", "\r\n"), notes, encoding)
    assert pinned["engine"] == {"shard_each_layer": True, "reshard_after_forward": False}
    assert (pinned["dtype"], pinned["scaling"]) == ("bfloat16", None)
    assert notes[-1].endswith("may change the numbers: fsdp_activation_checkpointing")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FSDP, "pass --subject fsdp"),
        ("distributed_type: MULTI_GPU\nmixed_precision: fp8\n", "mixed_precision is 'fp8'"),
        ("distributed_type: XLA\n", "distributed_type is 'XLA'"),
        ('{"zero_optimization": {"stage": 2}}', "add --subject deepspeed"),
        ("a: [", "not Accelerate's YAML"),
    ],
)
def test_a_file_that_cannot_be_tested_is_refused_with_the_remedy(pin, text, message):
    with pytest.raises(Unusable, match=message):
        pin(ddp, text)

"""Small models of Hugging Face's types, on one device."""

import json

import pytest
import torch
from stridecheck.worker.errors import Unusable
from stridecheck.worker.own_model import built

pytest.importorskip("transformers")

from stridecheck.worker.hugging_face.choices import architecture_choices, fingerprint_of
from stridecheck.worker.hugging_face.config import Architecture, config_of
from stridecheck.worker.hugging_face.model import HuggingFaceModel
from stridecheck.worker.hugging_face.naming import model_named

TYPES_BY_TASK = {
    "speech with a decoder": "whisper speech_to_text",
    "speech with CTC": "wav2vec2 hubert wavlm wav2vec2-bert",
    "text to text": "t5 mt5 bart marian pegasus m2m_100",
    "masked text": "bert roberta albert electra distilbert modernbert",
    "causal text": "gpt2 gpt_neo gptj gpt_neox opt bloom falcon llama mistral mixtral qwen2 qwen3 qwen3_moe gemma "
    "gemma2 phi phi3 olmo2 deepseek_v3 mamba",
    "image classes": "vit beit swin convnext resnet",
}


def parts_of(model_type, **config):
    return built(HuggingFaceModel(Architecture(model_type, config=config)), 0)


@pytest.mark.parametrize("task", TYPES_BY_TASK)
def test_the_smallest_model_of_each_type_trains(task):
    for model_type in TYPES_BY_TASK[task].split():
        model = model_named(model_type, may_read_a_config=False)
        parameters, numbers = fingerprint_of(model.architecture, {})
        assert model.task.name == task, model_type
        assert sum(shape.numel() for _, shape in parameters) < 100_000, model_type
        assert all(loss > 0 for loss in numbers[:4]), model_type


def test_only_the_keys_that_change_the_training_are_offered():
    offered, _ = architecture_choices(Architecture("gpt2"), draws_rates=True)
    assert offered["values"]["n_layer"] == [2, 3]
    assert offered["values"]["tie_word_embeddings"] == [False]
    assert {"resid_pdrop", "scale_attn_by_inverse_layer_idx", "padding", "lora"} <= offered["values"].keys()
    assert not {"summary_use_proj", "summary_first_dropout", "use_cache"} & offered["values"].keys()


def test_a_key_that_does_not_run_is_named_and_a_joined_batch_gets_no_rates():
    offered, notes = architecture_choices(Architecture("vit"), draws_rates=False)
    assert not {"resized_embeddings", "padding", "hidden_dropout_prob"} & offered["values"].keys()
    assert any(note.startswith("not drawn: resized_embeddings: ") for note in notes)


def test_heads_follow_an_odd_width():
    config = config_of(Architecture("llama", config={"hidden_size": 15}))
    assert (config.hidden_size, config.num_attention_heads, config.num_key_value_heads) == (15, 3, 3)


def test_padding_and_ignored_labels_give_batches_of_unequal_counts():
    draw = parts_of("llama", padding=True, ignored_labels=True).batch
    batches = [draw() for _ in range(16)]
    assert len({int((batch["labels"] >= 0).sum()) for batch in batches}) > 3
    for batch in batches:
        assert (batch["labels"][batch["attention_mask"] == 0] == -100).all()
        assert (batch["labels"][:, 1] >= 0).all()
    assert any((batch["attention_mask"] == 0).any() for batch in batches)


def test_lora_trains_both_of_its_factors_and_nothing_else():
    module, batch, loss, _ = parts_of("llama", lora=True, gradient_checkpointing=True, resized_embeddings=True)
    loss(module.train(), batch()).backward()
    trained = {name: each.grad for name, each in module.named_parameters() if each.requires_grad}
    assert all("lora_" in name and torch.count_nonzero(gradient) for name, gradient in trained.items())
    assert len(trained) == 14
    assert module.get_input_embeddings().num_embeddings == 35


def test_a_folder_gives_its_switches_and_none_of_its_sizes(tmp_path):
    written = {"model_type": "llama", "hidden_size": 4096, "attention_bias": True, "rope_theta": 5e5}
    (tmp_path / "config.json").write_text(json.dumps(written | {"auto_map": {"AutoModel": "own.Model"}}))
    model = model_named(str(tmp_path), may_read_a_config=True)
    config = config_of(model.architecture)
    assert (config.hidden_size, config.attention_bias, config.rope_parameters["rope_theta"]) == (16, True, 5e5)
    assert "auto_map" not in model.architecture.given
    with pytest.raises(Unusable, match="has no model type"):
        model_named(str(tmp_path), may_read_a_config=False)


def test_a_model_with_code_of_its_own_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text("raise SystemExit")
    with pytest.raises(Unusable, match="own code is never loaded"):
        model_named(str(tmp_path), may_read_a_config=True)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("lama", "did you mean llama"), ("clip", "made of several"), ("mobilenet_v1", "still 3,209,026 parameters")],
)
def test_a_type_that_cannot_be_used_is_refused_with_the_reason(name, reason):
    with pytest.raises(Unusable, match=reason):
        model_named(name, may_read_a_config=False)


@pytest.mark.parametrize(
    "config",
    [{"_attn_implementation": "someone/kernel"}, {"auto_map": {}}, {"hiden_size": 8}, {"num_hidden_layers": 10**9}],
)
def test_a_case_sets_only_small_and_plain_keys(config):
    for architecture in (Architecture("llama", config=config), Architecture("llama", given=config)):
        with pytest.raises(Unusable, match=next(iter(config))):
            config_of(architecture)

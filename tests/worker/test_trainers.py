"""What the trainers are given, and what they are held to."""

import pytest
import torch
from plans import training_plan
from stridecheck.worker.plan import Plan
from stridecheck.worker.reference.facts import is_saved_under_other_names
from stridecheck.worker.reference.own_reference import OwnReference
from stridecheck.worker.reference.weighting import facts_of_count, weigh_batches
from stridecheck.worker.trainers.epochs import Epochs

pytest.importorskip("transformers")

from stridecheck.worker.hugging_face.config import Architecture
from stridecheck.worker.hugging_face.model import HuggingFaceModel


def plan_with(steps, **members):
    return Plan.read(training_plan(steps=steps, layers=[], tensors=[], **members))


def model_of(model_type, steps, **config):
    architecture = {"type": model_type, "config": config}
    plan = plan_with(steps, accumulation=4, architecture=architecture)
    return OwnReference(plan, HuggingFaceModel(Architecture(**architecture)), 0)


def test_a_loader_gives_each_rank_its_batches_in_every_epoch():
    steps = [[[1, 2], [11, 12]], [[3], [13]], [[4, 5], [14, 15]]]
    epochs = Epochs(plan_with(steps, accumulation=2))
    assert [epochs.seed_of(sample, steps_done=0) for sample in epochs.samples()] == [1, 11, 2, 12, 3, 13]
    assert [epochs.seed_of(sample, steps_done=2) for sample in epochs.samples()[:4]] == [4, 14, 5, 15]


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "bert", "t5"])
def test_weighting_by_targets_gives_the_loss_of_the_joined_batch(model_type):
    batches = (1, 2, 3, 4)
    model = model_of(model_type, [[[1, 2], [3, 4]]], padding=True, ignored_labels=True)
    joined = model(batches)
    mean_of_means = sum(map(model, batches)) / 4
    weigh_batches(model, "targets")
    weighted = sum(map(model, batches)) / (model.plan.accumulation * 2)
    assert torch.isclose(weighted, joined, rtol=1e-6)
    assert not torch.isclose(mean_of_means, joined, rtol=1e-5)


def test_a_model_that_takes_no_count_has_equal_weights_in_a_short_window():
    model = model_of("llama", [[[1], [2]]], ignored_labels=True)
    model.layers[0].accepts_loss_kwargs = False
    weigh_batches(model, "promised")
    assert model.loss_factors == {1: 4, 2: 4}


@pytest.mark.parametrize(
    ("model_type", "config", "facts"),
    [
        ("llama", {}, []),
        ("bert", {}, ["ignores_count"]),
        ("gpt2", {}, ["hides_its_shift"]),
        ("mixtral", {"output_router_logits": True}, ["partly_ignores_count"]),
    ],
)
def test_the_facts_say_how_a_model_treats_the_count(model_type, config, facts):
    assert facts_of_count(model_of(model_type, [[[1]]], **config)) == facts


@pytest.mark.parametrize(("model_type", "is_renamed"), [("llama", False), ("bert", False), ("mixtral", True)])
def test_the_facts_say_whether_a_models_weights_are_saved_under_other_names(model_type, is_renamed):
    assert is_saved_under_other_names(model_of(model_type, [[[1]]]).layers[0]) == is_renamed


def test_only_a_hugging_face_models_own_loss_is_left_to_the_trainer():
    model = model_of("llama", [[[1]]])
    assert model.computes_its_own_loss()
    model.loss = lambda module, batch: module(**batch).loss * 2
    assert not model.computes_its_own_loss()
    model.loss = lambda module, batch: module(**batch, use_cache=False).loss
    assert not model.computes_its_own_loss()

"""The reference of a user's own model."""

import itertools
import random

import numpy
import pytest
import torch
from stridecheck.worker.errors import Unusable
from stridecheck.worker.observation import bytes_of
from stridecheck.worker.own_model_checks import describe_model
from stridecheck.worker.reference import answer
from test_reference import NOTHING, make_plan, train
from torch import nn


def own_plan(steps=2, **members):
    return make_plan([[[10 * step], [10 * step + 1]] for step in range(steps)], tensors=[], layers=[], **members)


def survey_of(build, is_joined=False):
    return answer({"kind": "survey", "plan": own_plan(steps=1), "is_joined": is_joined}, NOTHING, build).notes


def test_an_own_model_sees_the_same_data_and_masks_in_every_run():
    seen = []

    def loss(module, batch):
        output = module(batch)
        seen.append((batch.tolist(), (output == 0).tolist(), output.dtype))
        return output.square().mean()

    def build():
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), lambda: torch.randn(5, 3), loss

    plain = train(own_plan(), build)
    seen_by_plain_run = seen.copy()
    seen.clear()
    perturbed = train(own_plan(), build, perturbation=1)
    assert seen == seen_by_plain_run
    assert perturbed.tensors["2/weight/0"].dtype == torch.float64
    assert 0 < (perturbed.tensors["2/weight/0"] - plain.tensors["2/weight/0"]).abs().max() < 1e-4
    assert not any("term" in name for name in plain.tensors)


def linear_on(batch, loss=lambda module, data: module(data).sum()):
    return lambda: (nn.Linear(2, 1), batch, loss)


def test_pythons_and_numpys_generators_are_seeded_for_each_batch():
    build = linear_on(lambda: torch.tensor([random.random(), numpy.random.rand()]))
    first, second = (train(own_plan(), build).tensors for _ in range(2))
    assert torch.equal(first["2/weight/0"], second["2/weight/0"])
    assert (first["1/gradient/0"] != first["2/gradient/0"]).all()


def from_an_iterator():
    numbers = itertools.count()
    return linear_on(lambda: torch.full([2], float(next(numbers))))()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (linear_on(lambda: torch.tensor(numpy.random.default_rng().random(2)).float()), "another batch"),
        (from_an_iterator, "another batch"),
        (linear_on(torch.ones(2), lambda module, data: module(data).sum() * random.Random().random()), "the loss"),
    ],
)
def test_an_own_model_that_differs_from_itself_is_refused_with_the_reason(build, reason):
    with pytest.raises(Unusable, match=reason):
        survey_of(build)


class CountsItsCalls(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(16.0))
        self.in_place = nn.Buffer(torch.tensor(0.0))
        self.replaced = nn.Buffer(torch.tensor(0.0))

    def forward(self):
        self.in_place += 1
        self.replaced = self.replaced + 1
        return self.weight * (self.in_place + self.replaced)


def test_an_own_model_has_buffers_for_each_share_which_it_keeps_through_a_trial_at_another_scale():
    def build():
        return CountsItsCalls(), dict, lambda module, batch: module()

    tensors = train(own_plan(dtype="float16"), build, gradients_depend_on_weights=True).tensors
    assert [tensors[f"{snapshot}/gradient/0"].item() for snapshot in (1, 2)] == [2, 4]
    assert tensors["2/weight/0"].item() == 13


def squaring():
    module = nn.Linear(1, 1, bias=False)
    nn.init.ones_(module.weight)
    return module, torch.ones(1, 1), lambda module, x: module(x).square().mean()


def test_a_gradient_is_taken_at_the_engines_weights_and_the_masters_go_on():
    request = {"kind": "train", "plan": own_plan(), "perturbation": None, "starting_points": 1}
    request |= {"gradients_depend_on_weights": True, "rate_factors": [1, 1]}
    tensors = answer(request, memoryview(bytes_of(torch.tensor(5.0))), squaring).tensors
    assert [tensors[name].item() for name in ("1/weight/0", "2/gradient/0", "2/weight/0")] == [0, 10, -5]


def test_each_steps_loss_has_its_factor():
    tensors = train(own_plan(loss_factors=[0.25, 64]), squaring).tensors
    assert [tensors[f"{snapshot}/gradient/0"].item() for snapshot in (1, 2)] == [0.5, 96]


def test_a_joined_batch_weighs_each_row_alike():
    def build():
        return nn.Linear(1, 1), lambda: torch.full([1 + torch.initial_seed(), 1], 4.0 * torch.initial_seed()), mean_of

    def mean_of(module, x):
        return module(x).mean()

    assert train(own_plan(steps=1), build).tensors["1/gradient/0"].item() == 2
    assert train(own_plan(steps=1), build, is_joined=True).tensors["1/gradient/0"].item() == pytest.approx(8 / 3)
    assert survey_of(build)["distance_to_joined"] > 0.1
    assert survey_of(linear_on(lambda: torch.randn(3, 2), mean_of))["distance_to_joined"] < 1e-5


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (linear_on(torch.ones(4, 2), lambda module, x: module(nn.functional.dropout(x)).sum()), "dropout rate to 0"),
        (linear_on(lambda: torch.ones(1, random.randint(1, 9), 2)), "pad every batch"),
        (linear_on(lambda: (torch.ones(1, 2), random.random()), lambda module, x: module(x[0]).sum()), "a float that"),
    ],
)
def test_what_cannot_be_joined_is_refused_only_where_joining_is_needed(build, remedy):
    assert survey_of(build)["distance_to_joined"] != 0
    with pytest.raises(Unusable, match=remedy):
        survey_of(build, is_joined=True)


def test_a_buffers_slack_is_how_far_the_shares_have_been_apart():
    def build():
        return nn.BatchNorm1d(1, momentum=0.5), lambda: torch.full([2, 1], 1.0 * torch.initial_seed()), total

    def total(module, x):
        return module(x).sum()

    run = train(own_plan(), build)
    assert run.notes["buffers"][2] == ["running_mean", "running_var", "num_batches_tracked"]
    assert [run.tensors[name].item() for name in ("2/buffer/0/0", "2/buffer/1/0", "2/buffer slack/0")] == [
        5,
        5.75,
        0.75,
    ]
    assert (run.tensors["2/buffer/1/2"].item(), "2/buffer slack/2" in run.tensors) == (2, False)


def test_a_reference_module_must_have_the_same_parameters():
    with pytest.raises(Unusable, match=r"reference alone has \['weight \[1, 3\]'\]"):
        describe_model(lambda: (nn.Linear(2, 1), None, print, nn.Linear(3, 1)))


def test_digests_tell_other_roundings_apart_but_not_a_power_of_two():
    def digests(**members):
        return train(own_plan(steps=1, dtype="bfloat16", **members), linear_on(torch.ones(2))).notes["digests"][0][0]

    plain = digests()
    assert digests(scaling={"initial": 8, "dynamic": False, "hysteresis": 1}) == plain
    assert digests(accumulation=3)["forward"] == plain["forward"]
    assert digests(accumulation=3)["backward"] != plain["backward"]
    assert digests(seed=1)["forward"] != plain["forward"]

"""The Python references, on cases that are small enough to work out by hand."""

import copy
import math
import subprocess
import sys

import pytest
import torch
from stridecheck.worker.observation import DTYPES, bytes_of
from stridecheck.worker.reference import answer
from stridecheck.worker.reference.interception import attend
from stridecheck.worker.reference.perturbed_run import GeneratedPerturbedRun
from stridecheck.worker.reference.signs import ValueStreamSigns
from torch import nn

NOTHING = memoryview(b"")


def reduce(terms, reduce_op, factor=1, rounds=True):
    request = {
        "kind": "reduce",
        "device": "cpu",
        "dtype": str(terms.dtype).removeprefix("torch."),
        "reduce_op": reduce_op,
        "factor": factor,
        "ranks": terms.shape[0],
        "count": terms.shape[1],
        "rounds": rounds,
    }
    return answer(request, memoryview(bytes_of(terms)), None).tensors


@pytest.mark.parametrize(
    ("reduce_op", "expected"),
    [
        ("sum", [-56, -7]),
        ("avg", [100, -3]),
        ("product", [16, -18]),
        ("min", [100, -9]),
        ("max", [100, 2]),
        ("band", [100, 2]),
        ("bor", [100, -9]),
        ("bxor", [0, -11]),
    ],
)
def test_integers_are_reduced_in_int64_and_then_wrap(reduce_op, expected):
    value = reduce(torch.tensor([[100, -9], [100, 2]], dtype=torch.int8), reduce_op)["value"]
    assert value.dtype == torch.int8
    assert value.tolist() == expected


@pytest.mark.parametrize(
    ("reduce_op", "factor", "expected"),
    [("sum", 1, -1), ("avg", 1, -0.5), ("product", 1, -6), ("min", 1, -3), ("max", 1, 2), ("premul_sum", 0.25, -0.25)],
)
def test_floats_are_reduced(reduce_op, factor, expected):
    tensors = reduce(torch.tensor([[2.0], [-3.0]]), reduce_op, factor)
    assert tensors["value"].tolist() == [expected]
    assert ("alternative" in tensors) == (reduce_op in ("min", "max"))


def test_a_sum_rounds_only_when_asked_to():
    terms = torch.tensor([[256.0], [1.0]], dtype=torch.bfloat16)
    assert reduce(terms, "sum", rounds=True)["value"].tolist() == [256]
    assert reduce(terms, "sum", rounds=False)["value"].tolist() == [257]


def test_complex_numbers_are_reduced_by_parts():
    value = reduce(torch.tensor([[1 + 2j], [3 - 6j]]), "avg", rounds=False)["value"]
    assert value.dtype == torch.complex128
    assert value.tolist() == [2 - 2j]


def test_the_alternative_extremum_skips_nans():
    tensors = reduce(torch.tensor([[math.nan, 1, math.nan], [2, math.nan, math.nan]]), "min")
    assert tensors["value"].isnan().all()
    assert tensors["alternative"][:2].tolist() == [2, 1]
    assert tensors["alternative"][2].isnan()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("count", [0, 2])
def test_every_dtype_is_read(dtype, count):
    value = reduce(torch.tensor([[1, 0], [0, 1]])[:, :count].to(dtype), "sum")["value"]
    assert value.dtype == dtype
    assert value.tolist() == [1] * count


def embed(**members):
    plan = {
        "device": "cpu",
        "world": 2,
        "dtype": "bfloat16",
        "table": [[1], [2]],
        "by_columns": False,
        "padding_idx": None,
        "sparse": False,
        "resized_rows": None,
        "id_dtype": "int32",
        "shape": [len(members["ids"])],
        "strides": [1],
        "offset": 0,
        "cross_entropy": False,
        "smoothing": 0.0,
    }
    return answer({"kind": "embedding", "plan": plan | members}, NOTHING, None).tensors


def test_a_lookup_honours_padding_and_new_rows():
    tensors = embed(ids=[1, 0, 1, 2], rows_for_ids=[1, 2, 3, -4], padding_idx=0, resized_rows=3)
    assert tensors["output"].tolist() == [[2], [1], [2], [0]]
    assert tensors["table gradient"].tolist() == [[0], [4], [-4]]
    assert {tensor.dtype for tensor in tensors.values()} == {torch.bfloat16}


def test_a_cross_entropy_is_smoothed_and_leaves_out_ignored_labels():
    tensors = embed(ids=[0, -100], rows_for_ids=[0, 5], cross_entropy=True, smoothing=0.5)
    assert tensors["cross entropy"].item() == pytest.approx(math.log(2), rel=1e-15)
    assert tensors["hidden gradient"].tolist() == [[0.25], [0]]
    assert tensors["table gradient"].tolist() == [[0], [0]]


def tensor_plan(values, shape=None, dtype="float32", role="trained"):
    shape = shape or [len(values)]
    return {"starts": [values], "shape": shape, "dtype": dtype, "strides": None, "offset": 0, "role": role}


def layer_plan(kind, tensors):
    return {"kind": kind, "tensors": tensors, "padding_idx": None, "sparse": False}


def probe(*gradient, layer=0, **members):
    """A call of a probe, whose gradient is its weighting."""
    return {"layer": layer, "weighting": list(gradient), **members}


def one_batch_each(*calls):
    """Steps with one data index and one micro-batch."""
    return [[[[call]]] for call in calls]


def make_plan(steps, **members):
    plan = {
        "device": "cpu",
        "world": len(steps[0]),
        "dtype": "float32",
        "master_weights": True,
        "optimizer": "sgd",
        "learning_rates": [0.5],
        "momentum": 0.0,
        "weight_decay": 0.0,
        "epsilon": 1e-8,
        "clip": 0.0,
        "accumulation": len(steps[0][0]),
        "accumulation_dtype": None,
        "communication_dtype": None,
        "scaling": None,
        "options": {},
        "unused_gradient_is_zero": False,
        "scale_grows_late": False,
        "resume_after": None,
        "steps": steps,
        "tensors": [tensor_plan([1.0, -1.0])],
        "layers": [layer_plan("probe", [0])],
        **members,
    }
    return {"groups": [0] * sum(len(layer["tensors"]) for layer in plan["layers"]), **plan}


def scaling(initial, **members):
    return {"initial": initial, "dynamic": True, "growth_window": 1000, "hysteresis": 1, "minimum": 1, **members}


def train(plan, build=None, **members):
    request = {
        "kind": "train",
        "plan": copy.deepcopy(plan),
        "perturbation": None,
        "skips": [False] * len(plan["steps"]),
        "exact_gradients": False,
        "gradients_depend_on_weights": False,
        "rate_factors": [1.0] * len(plan["steps"]),
    }
    return answer(request | members, NOTHING, build)


def noted(observation, key):
    return [step[key] for step in observation.notes["steps"]]


def completed_steps(observation):
    return len(observation.notes["steps"]) - 1


def test_an_sgd_step_averages_over_data_indices_and_micro_batches():
    step = [[[probe(1, 2)], [probe(3, 2)]], [[probe(5, 6)], [probe(3, 6)]]]
    run = train(make_plan([step], scaling=scaling(8)))
    assert {name: tensor.tolist() for name, tensor in run.tensors.items()} == {
        "0/weight/0": [1, -1],
        "1/losses/0": [-1, 1],
        "1/losses/1": [-1, -3],
        "1/term/0/0": [4, 8],
        "1/term/1/0": [12, 8],
        "1/term/2/0": [20, 24],
        "1/term/3/0": [12, 24],
        "1/gradient/0": [3, 4],
        "1/norm": 5,
        "1/weight/0": [-0.5, -3],
    }


@pytest.mark.parametrize(
    ("name", "optimizer_class", "settings"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.5}),
        ("adam", torch.optim.Adam, {"eps": 0.125}),
        ("adamw", torch.optim.AdamW, {"eps": 0.125}),
    ],
)
def test_optimizers_and_clipping_agree_with_pytorch(name, optimizer_class, settings):
    gradients = [(3.0, -4.0), (1.0, 0.5), (-2.0, 7.0)]
    plan = make_plan(
        one_batch_each(*(probe(*gradient) for gradient in gradients)),
        optimizer=name,
        momentum=settings.get("momentum", 0.0),
        epsilon=0.125,
        weight_decay=0.25,
        clip=2.0,
    )
    run = train(plan)
    weight = nn.Parameter(torch.tensor([1.0, -1.0]))
    optimizer = optimizer_class([weight], lr=0.5, weight_decay=0.25, **settings)
    for snapshot, gradient in enumerate(gradients, start=1):
        weight.grad = torch.tensor(gradient)
        nn.utils.clip_grad_norm_([weight], 2.0)
        optimizer.step()
        torch.testing.assert_close(run.tensors[f"{snapshot}/weight/0"], weight.detach())
        assert run.tensors[f"{snapshot}/gradient/0"].tolist() == list(gradient)


@pytest.mark.parametrize(("master_weights", "expected"), [(True, 1 - 2**-8), (False, 1)])
def test_only_master_weights_keep_small_updates(master_weights, expected):
    plan = make_plan(
        one_batch_each(probe(1), probe(1)),
        tensors=[tensor_plan([1.0], dtype="bfloat16")],
        learning_rates=[2**-9],
        master_weights=master_weights,
    )
    weight = train(plan).tensors["2/weight/0"]
    assert weight.dtype == torch.bfloat16
    assert weight.item() == expected


@pytest.mark.parametrize("perturbation", [None, 0])
def test_a_skipped_step_halves_the_scale_and_does_not_advance_the_rate(perturbation):
    steps = one_batch_each(probe(2, 2), probe(2, 2, spike=[1, "inf"]), probe(2, 2))
    plan = make_plan(steps, scaling=scaling(8))
    run = train(plan, perturbation=perturbation, skips=[False, True, False], rate_factors=[1, 0.5, 0.25])
    assert noted(run, "skipped") == [False, False, True, False]
    assert noted(run, "loss_scale") == [8, 8, 4, 4]
    assert noted(run, "optimizer_steps") == [0, 1, 1, 2]
    assert {name for name in run.tensors if name.startswith("2/")} == {"2/losses/0", "2/weight/0"}
    assert run.tensors["3/weight/0"].tolist() == [-0.5, -2.5]


@pytest.mark.parametrize(("late", "expected"), [(False, [8, 8, 4, 4, 8, 8]), (True, [8, 8, 4, 4, 4, 8])])
def test_the_scale_has_hysteresis_and_a_growth_window(late, expected):
    bad, good = probe(1, 1, spike=[0, "nan"]), probe(1, 1)
    settings = scaling(8, hysteresis=2, growth_window=2)
    plan = make_plan(one_batch_each(bad, bad, good, good, good), scaling=settings, scale_grows_late=late)
    assert noted(train(plan), "loss_scale") == expected


def test_a_run_ends_at_an_overflow_without_scaling():
    assert completed_steps(train(make_plan(one_batch_each(probe(1, 1), probe(1, 1, spike=[0, "inf"]))))) == 1


@pytest.mark.parametrize(("communication_dtype", "expected"), [(None, 1), ("float16", 0)])
def test_a_run_ends_where_the_order_of_a_sum_decides_an_overflow(communication_dtype, expected):
    step = [[[probe(1, 1)]], [[probe(-1, 1)]]]
    plan = make_plan([step], scaling=scaling(2**15), communication_dtype=communication_dtype)
    assert completed_steps(train(plan)) == expected


@pytest.mark.parametrize(("scale", "expected"), [(2**14, [False]), (2**15, []), (2**16, []), (2**17, [True])])
def test_a_run_ends_where_rounding_in_float16_decides_an_overflow(scale, expected):
    plan = make_plan(one_batch_each(probe(1)), tensors=[tensor_plan([1.0], dtype="float16")], scaling=scaling(scale))
    assert noted(train(plan, gradients_depend_on_weights=True), "skipped")[1:] == expected


def test_a_step_that_makes_a_weight_infinite_is_not_reported():
    tensors = [tensor_plan([1.0], dtype="float16")]
    run = train(make_plan(one_batch_each(probe(2)), tensors=tensors, learning_rates=[2.0**16]))
    assert completed_steps(run) == 0
    assert list(run.tensors) == ["0/weight/0"]


@pytest.mark.parametrize(("depends", "expected"), [(True, 2), (False, 3)])
def test_a_run_ends_once_weights_that_matter_pass_four(depends, expected):
    plan = make_plan(one_batch_each(probe(0, 6), probe(0, 1), probe(0, 1)))
    assert completed_steps(train(plan, gradients_depend_on_weights=depends)) == expected


def test_a_tied_parameter_gets_both_gradients_and_one_update():
    plan = make_plan([[[[probe(1, 1), probe(2, 3, layer=1)]]]], layers=[layer_plan("probe", [0])] * 2)
    tensors = train(plan).tensors
    assert tensors["1/norm"].item() == 5
    for place in (0, 1):
        assert tensors[f"1/gradient/{place}"].tolist() == [3, 4]
        assert tensors[f"1/weight/{place}"].tolist() == [-0.5, -3]


@pytest.mark.parametrize(("is_zero", "expected"), [(False, 1), (True, 0.875)])
def test_an_unused_parameter_decays_only_if_its_gradient_counts_as_zero(is_zero, expected):
    plan = make_plan(
        one_batch_each(probe(1)),
        tensors=[tensor_plan([1.0]), tensor_plan([1.0]), tensor_plan([1.0], role="frozen")],
        layers=[layer_plan("probe", [index]) for index in range(3)],
        learning_rates=[0.5, 0.25],
        groups=[0, 1, 1],
        weight_decay=0.5,
        unused_gradient_is_zero=is_zero,
    )
    tensors = train(plan).tensors
    assert tensors["1/weight/1"].item() == expected
    assert ("1/gradient/1" in tensors) == is_zero
    assert tensors["1/weight/2"].item() == 1


@pytest.mark.parametrize(("perturbation", "dtype"), [(None, torch.float32), (0, torch.float64)])
def test_a_complex_parameter_is_reported_by_parts(perturbation, dtype):
    plan = make_plan(one_batch_each(probe(1, 2)), tensors=[tensor_plan([0.5, 0.25], [1], "complex64")])
    weight = train(plan, perturbation=perturbation).tensors["1/weight/0"]
    assert weight.dtype == dtype
    assert weight.tolist() == [[0, -0.75]]


@pytest.mark.parametrize(("dtype", "perturbation"), [("bfloat16", 0), ("float64", None)])
def test_a_float64_cross_entropy_is_not_narrowed(dtype, perturbation):
    plan = make_plan(
        one_batch_each({"layer": 0, "x": [[1]], "dtype": dtype, "labels": [0]}),
        tensors=[tensor_plan([0.0, 1.0], [2, 1], dtype)],
        layers=[layer_plan("head", [0])],
    )
    loss = train(plan, perturbation=perturbation).tensors["1/losses/0"]
    assert loss.item() == pytest.approx(math.log(1 + math.e), rel=1e-15)


@pytest.mark.parametrize(("exact", "reach"), [(True, 0), (False, 4 * 2**-7)])
def test_nudges_have_the_reach_of_the_dtype(exact, reach):
    plan = make_plan(one_batch_each(probe(4)), tensors=[tensor_plan([1.0], dtype="bfloat16")])
    tensors = train(plan, perturbation=1, exact_gradients=exact).tensors
    assert abs(tensors["1/losses/0"].item() - 4) == 4 * 2**-7
    assert abs(tensors["1/gradient/0"].item() - 4) == reach


def test_the_signs_are_those_of_the_value_stream():
    """These are the signs of seed 0, rank 1 and buffer 0 in include/stridecheck/layout/values.hpp."""
    expected = [-1, 1, 1, 1, 1, -1, -1, 1, 1, 1, 1, 1, 1, -1, 1, 1]
    assert ValueStreamSigns(1).draw(torch.Size([16])).tolist() == expected


def attention_plan(kind):
    """Its one layer is in bfloat16, while the case's own dtype is float32."""
    shapes = [[6, 2], [6], [2, 2], [2]]
    if kind == "encoder":
        shapes += [[4, 2], [4], [2, 4], [2], [2], [2], [2], [2]]
    tensors = []
    for index, shape in enumerate(shapes):
        values = [((5 * element + 3 * index) % 13 - 6) / 8 for element in range(math.prod(shape))]
        tensors.append(tensor_plan(values, shape, "bfloat16"))
    call = {"layer": 0, "x": [[1, -2], [3, 1], [-1, 2]], "dtype": "bfloat16", "weighting": [1, -2, 2, 1, -1, 2]}
    return make_plan(one_batch_each(call), tensors=tensors, layers=[layer_plan(kind, list(range(len(shapes))))])


@pytest.mark.parametrize("kind", ["attention", "encoder"])
def test_the_terms_of_a_softmax_are_rounded_apart(kind, monkeypatch):
    """A bias on the keys shifts a whole row of scores, so its gradient is zero unless the softmax is rounded."""

    def key_bias_gradient(perturbation):
        run = train(
            attention_plan(kind), perturbation=perturbation, exact_gradients=True, gradients_depend_on_weights=True
        )
        return run.tensors["1/gradient/1"][2:4].abs().max().item()

    assert key_bias_gradient(0) < 1e-14
    assert key_bias_gradient(1) > 1e-7
    monkeypatch.setattr(GeneratedPerturbedRun, "rounded_both_ways", lambda run, exact, dtype=None: exact)
    assert key_bias_gradient(1) < 1e-14


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True}, {"scale": 0.5}, {"attn_mask": torch.eye(3)}, {"attn_mask": torch.eye(3) == 0}],
)
def test_the_formula_for_attention_agrees_with_pytorch(options):
    inputs = torch.randn(3, 1, 3, 2, generator=torch.Generator().manual_seed(0))
    expected = nn.functional.scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(attend(*inputs, **options), expected)


def test_pytorch_is_left_as_it_was_even_after_an_error():
    def functions():
        return [torch.softmax, torch.Tensor.softmax, torch.Tensor.float, nn.functional.scaled_dot_product_attention]

    before = functions()
    with pytest.raises(RuntimeError):
        train(make_plan(one_batch_each(probe(1, 2, 3))), perturbation=1)
    assert functions() == before


def test_a_run_imports_nothing_slow():
    requests = [
        {"kind": "train", "plan": attention_plan("encoder"), "perturbation": perturbation, "skips": [False]}
        for perturbation in (None, 1)
    ]
    facts = {"exact_gradients": False, "gradients_depend_on_weights": True, "rate_factors": [1]}
    script = f"""
import sys
sys.path[:0] = {sys.path}
from stridecheck.worker.reference import answer
for request in {requests}:
    answer(request | {facts}, memoryview(b""), None)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

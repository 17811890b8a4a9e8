"""Names in a user's Python that nearly match the ones which the worker looks for."""

from types import ModuleType

import pytest
import torch
import torch.distributed as dist
from stridecheck.worker.near_misses import module_warnings
from stridecheck.worker.snapshots import observe


def warnings_for(source):
    module = ModuleType("mine")
    exec(source, vars(module))
    return module_warnings(module)


def functions(*names):
    return "".join(f"def {name}(): pass\n" for name in names)


def class_with(name, *methods):
    return f"class {name}:\n" + "".join(f"    def {method}(self): pass\n" for method in methods)


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        (functions("broadcast", "allreduce"), "mine.allreduce is never used. Name it all_reduce"),
        (functions("all_redcue"), "mine.all_redcue is never used. Name it all_reduce"),
        (functions("_broadcast"), "mine._broadcast is never used. Name it broadcast"),
        (
            functions("all_gather_single", "all_gather_into_tensor"),
            "mine.all_gather_single is never used beside all_gather_into_tensor. Test it in a module of its own",
        ),
        (functions("send"), "mine.send is never used. It needs recv beside it"),
        ("contracts = []", "mine.contracts is never used. Name it CONTRACT"),
        (class_with("engine", "step"), "mine.engine is never used. Name it Engine"),
        (class_with("Engine", "step", "specs"), "Engine.specs is never used. Name it spec"),
        (class_with("Engine", "step", "save"), "Engine.save is never used. It needs load beside it"),
        (class_with("Embedding", "crossEntropy"), "Embedding.crossEntropy is never used. Name it cross_entropy"),
    ],
)
def test_a_near_miss_is_named_with_its_right_form(source, warning):
    assert warnings_for(source) == [warning]


@pytest.mark.filterwarnings("ignore:.*reduce_op.* is deprecated")
def test_helpers_and_other_known_names_are_no_near_misses():
    assert warnings_for(functions("all_reduce", "_all_reduce", "all_gather", "reduce_scatter", "pack", "main")) == []
    assert warnings_for(class_with("Engine", "step", "weights", "clone", "backward", "save", "load")) == []
    assert module_warnings(dist) == []


@pytest.mark.parametrize(
    ("report", "read"),
    [
        ({"loss": torch.tensor(2.0)}, {"loss": 2, "losses": []}),
        ({"loss": [1, 2]}, {"losses": [1, 2]}),
        ({"grad_norm": torch.tensor(3.0)}, {"gradient_norm": 3}),
    ],
)
def test_a_trainers_usual_keys_are_read_with_a_warning(report, read):
    notes = observe([report]).notes
    assert read.items() <= notes["steps"]["0"].items()
    assert len(notes["warnings"]) == 1


def test_the_right_key_wins_and_an_unrelated_one_is_left_alone():
    notes = observe([{"losses": [1], "loss": 7, "gradient_norm": 2, "grad_norm": 9, "lr": 0.1, 5: 0}]).notes
    assert notes == {"steps": {"0": {"losses": [1], "skipped": False, "has_gradients": False, "gradient_norm": 2}}}

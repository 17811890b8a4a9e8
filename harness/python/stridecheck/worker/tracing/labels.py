"""Gives each module the name that the report uses.

The label is kept in the module itself, because an engine may wrap, move or copy the module afterwards.
"""

from typing import Any, NamedTuple

from torch import nn

LABEL = "_stridecheck_label"


class Label(NamedTuple):
    name: str
    # For each of the module's own parameters, its attribute and its name in the report.
    parameters: dict[str, str]


def label_of(module: nn.Module) -> Label | None:
    label: Label | None = vars(module).get(LABEL)
    return label


def remove_label(module: nn.Module) -> None:
    """A trace then leaves the module itself out, and still follows those inside it."""
    vars(module).pop(LABEL, None)


def label_tree(root: nn.Module, root_name: str, prefix: str, parameter_names: dict[nn.Parameter, str]) -> None:
    for path, module in root.named_modules():
        own = {key: parameter_names[each] for key, each in module.named_parameters(recurse=False)}
        vars(module)[LABEL] = Label(prefix + path if path else root_name, own)


def label_by_own_names(root: nn.Module) -> None:
    label_tree(root, type(root).__name__, "", {each: name for name, each in root.named_parameters()})


def label_training_model(model: Any) -> None:
    """A generated layer is named by its kind and number, as in `linear0`, and its parameters as in `linear0.1`."""
    if not model.plan.layers:
        label_by_own_names(model.layers[0])
        return
    names = [f"{layer.kind}{number}" for number, layer in enumerate(model.plan.layers)]
    parameter_names: dict[nn.Parameter, str] = {}
    for name, layer in zip(names, model.layers, strict=True):
        for number, parameter in enumerate(layer.parameters()):
            parameter_names.setdefault(parameter, f"{name}.{number}")
    for name, layer in zip(names, model.layers, strict=True):
        label_tree(layer, name, f"{name}.", parameter_names)


def label_transformer(model: nn.Module) -> None:
    """The whole has no label, because a pipeline's stage runs only some of its parts."""
    label_by_own_names(model)
    remove_label(model)

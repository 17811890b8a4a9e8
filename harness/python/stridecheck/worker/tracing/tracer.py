"""Watches the labelled modules of one process.

Invariants:
- A call is seen from outside the module's own hooks, so whatever an engine does in those counts as the module's work.
  Only its parameters are seen from inside, since an engine may gather them just for the call.
- Each input and output that needs a gradient is replaced by an alias. So each call has gradients of its own, even where
  several modules take one tensor.
- A call that activation checkpointing repeats is no new call. Its gradients belong to the first. But if the first had
  no gradients and so was not traced, the repeat stands for it.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

from ..observation import Observation
from .digest import DIGEST_LENGTH, digest_of_numbers, own_numbers
from .labels import Label, label_of
from .sources import line_of_caller, line_of_definition

# It is as in include/stridecheck/judge/trace_comparison.hpp.
FINEST_ROUNDOFF = 2.0**-18
# A parameter's gradient is summed over the passes, so it belongs to none.
NO_PASS = -1

# A call's position, a role and a path.
Place = tuple[int, str, str]


def items_of(value: Any) -> dict[Any, Any]:
    """It is empty for anything but a container that `with_items` can copy."""
    if isinstance(value, dict):
        return dict(value)
    if type(value) in (tuple, list):
        return dict(enumerate(value))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def with_items(container: Any, items: dict[Any, Any]) -> Any:
    if type(container) in (tuple, list):
        return type(container)(items.values())
    if isinstance(container, tuple):
        return container._replace(**items)  # type: ignore[attr-defined]
    container = copy.copy(container)
    for key, item in items.items():
        if isinstance(container, dict):
            container[key] = item
        else:
            # A frozen dataclass refuses a plain assignment.
            object.__setattr__(container, key, item)
    return container


def with_each_tensor(value: Any, path: str, change: Callable[[str, torch.Tensor], torch.Tensor]) -> Any:
    """A container is copied only if something in it has changed, because a module may rely on its identity."""
    if isinstance(value, torch.Tensor):
        return change(path, value)
    items = items_of(value)
    changed = {key: with_each_tensor(item, f"{path}.{key}".lstrip("."), change) for key, item in items.items()}
    return value if all(changed[key] is item for key, item in items.items()) else with_items(value, changed)


def roundoff_of(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2 if dtype.is_floating_point else 0.0


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


class Tracer:
    def __init__(self, settings: dict[str, Any], *, noise_dtype: str = "float32", skips_scalars: bool = False) -> None:
        """`settings` are those of docs/protocol.md. Noise is at least as large as a rounding of `noise_dtype`."""
        wanted = settings.get("wanted")
        self.wanted: Place | None = (wanted["call"], wanted["role"], wanted["path"]) if wanted else None
        self.noise = torch.Generator().manual_seed(settings["noise"]) if "noise" in settings else None
        self.least_noise = max(roundoff_of(getattr(torch, noise_dtype)), FINEST_ROUNDOFF)
        self.skips_scalars = skips_scalars
        self.moment = {"step": 1, "share": 0, "pass": 0}
        self.calls: list[dict[str, Any]] = []
        self.tensors: dict[Place, dict[str, Any]] = {}
        self.digests: dict[Place, torch.Tensor] = {}
        self.wanted_tensor: torch.Tensor | None = None
        # The calls that have begun and not ended. None stands for one that is not traced.
        self.running: list[int | None] = []
        # The modules whose latest call of a forward pass was not traced.
        self.untraced: set[str] = set()
        self.gradient_calls: dict[tuple[int, int, str], int] = {}
        self.hooked_parameters: dict[int, tuple[torch.Tensor, Any]] = {}

    def begin(self, step: int, share: int = 0, pass_number: int = 0) -> None:
        self.moment = {"step": step, "share": share, "pass": pass_number}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        plain_call = nn.Module.__call__

        def call(module: nn.Module, *arguments: Any, **keywords: Any) -> Any:
            label = label_of(module)
            if label is None:
                return plain_call(module, *arguments, **keywords)
            return self.run(module, label, functools.partial(plain_call, module), arguments, keywords)

        try:
            with (
                mock.patch.object(nn.Module, "__call__", call),
                nn.modules.module.register_module_forward_hook(self.note_parameters),
            ):
                yield
        finally:
            for _, handle in self.hooked_parameters.values():
                handle.remove()
            self.hooked_parameters.clear()

    def run(self, module: nn.Module, label: Label, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        call = self.call_for(module, label, dict(enumerate(arguments)) | keywords)
        self.running.append(call)
        try:
            if call is None:
                return function(*arguments, **keywords)
            # A module may ask whether two arguments are one tensor, as MultiheadAttention does.
            aliases: dict[int, torch.Tensor] = {}
            take = functools.partial(self.take_input, call, aliases)
            output = function(*with_each_tensor(arguments, "", take), **with_each_tensor(keywords, "", take))
            return with_each_tensor(output, "", functools.partial(self.give_output, call))
        finally:
            self.running.pop()

    def call_for(self, module: nn.Module, label: Label, inputs: dict[Any, Any]) -> int | None:
        """A pass that has no gradients is an engine's own, such as an evaluation, and is not traced."""
        may_be_repeat = is_in_backward_pass() and label.name not in self.untraced
        if may_be_repeat and (repeated := self.repeated_call(label.name, inputs)) is not None:
            return repeated
        is_traced = self.running[-1] is not None if self.running else torch.is_grad_enabled()
        if not is_traced:
            self.untraced.add(label.name)
            return None
        if not is_in_backward_pass():
            self.untraced.discard(label.name)
        caller = self.running[-1] if self.running else None
        parent = "" if caller is None else self.calls[caller]["name"]
        places = {"called_at": line_of_caller(), "defined_at": line_of_definition(module.forward)}
        self.calls.append({**self.moment, "name": label.name, "parent": parent, **places})
        return len(self.calls) - 1

    def repeated_call(self, name: str, inputs: dict[Any, Any]) -> int | None:
        """It is the module's latest call with these inputs, or else simply its latest."""
        digests: dict[str, torch.Tensor] = {}

        def note(path: str, tensor: torch.Tensor) -> torch.Tensor:
            digests[path] = digest_of_numbers(own_numbers(tensor))
            return tensor

        def has_these_inputs(call: int) -> bool:
            return all(self.digests.get((call, "input", path), own).equal(own) for path, own in digests.items())

        with_each_tensor(inputs, "", note)
        earlier = [position for position, call in enumerate(self.calls) if call["name"] == name]
        return next(filter(has_these_inputs, reversed(earlier)), earlier[-1] if earlier else None)

    def is_left_out(self, tensor: torch.Tensor) -> bool:
        return tensor.is_nested or tensor.is_meta or (self.skips_scalars and tensor.dim() == 0)

    def take_input(self, call: int, aliases: dict[int, torch.Tensor], path: str, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_left_out(tensor):
            return tensor
        self.note((call, "input", path), tensor)
        if not (tensor.requires_grad and torch.is_grad_enabled()):
            return tensor
        if id(tensor) not in aliases:
            aliases[id(tensor)] = self.with_gradient_noted((call, "input gradient", path), tensor.view_as(tensor))
        return aliases[id(tensor)]

    def give_output(self, call: int, path: str, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_left_out(tensor):
            return tensor
        tensor = self.with_noise(call, tensor)
        self.note((call, "output", path), tensor)
        if not (tensor.requires_grad and torch.is_grad_enabled()):
            return tensor
        # It is a copy and no view, because a pipeline's stage refuses an output that is a view.
        return self.with_gradient_noted((call, "output gradient", path), tensor.clone())

    def with_noise(self, call: int, tensor: torch.Tensor) -> torch.Tensor:
        if self.noise is None or not tensor.is_floating_point():
            return tensor
        # A repeated call must get the same noise as the first.
        self.noise.manual_seed(self.noise.initial_seed() % 16 + 16 * call)
        signs = 2 * torch.randint(2, tensor.shape, generator=self.noise, device="cpu") - 1
        factors = 1 + signs * max(roundoff_of(tensor.dtype), self.least_noise)
        return (tensor * factors.to(tensor.device)).to(tensor.dtype)

    def with_gradient_noted(self, place: Place, tensor: torch.Tensor) -> torch.Tensor:
        tensor.register_hook(functools.partial(self.note, place))  # type: ignore[no-untyped-call]
        return tensor

    def note_parameters(self, module: nn.Module, inputs: Any, output: Any) -> None:
        label = label_of(module)
        call = self.running[-1] if self.running else None
        if label is None or call is None:
            return
        for attribute, name in label.parameters.items():
            parameter = getattr(module, attribute, None)
            if not isinstance(parameter, torch.Tensor) or self.is_left_out(parameter):
                continue
            self.note((call, "parameter", name), parameter)
            if parameter.requires_grad:
                self.watch_gradient(name, parameter, self.calls[call])

    def watch_gradient(self, name: str, parameter: torch.Tensor, holder: dict[str, Any]) -> None:
        def place_now() -> Place:
            key = (self.moment["step"], self.moment["share"], name)
            if key not in self.gradient_calls:
                self.gradient_calls[key] = len(self.calls)
                about = {"name": name, "parent": holder["name"], "called_at": holder["called_at"], "defined_at": ""}
                self.calls.append({**self.moment, "pass": NO_PASS, **about})
            return self.gradient_calls[key], "parameter gradient", name

        # The call is listed now, so that a gradient which never comes is missed.
        place_now()
        if id(parameter) not in self.hooked_parameters:
            handle = parameter.register_hook(lambda gradient: self.add(place_now(), gradient))  # type: ignore[no-untyped-call]
            self.hooked_parameters[id(parameter)] = parameter, handle

    def note(self, place: Place, tensor: torch.Tensor | None) -> None:
        """Only the first counts, since an engine may repeat a pass or split its backward pass in two."""
        if place not in self.digests:
            self.add(place, tensor)

    def add(self, place: Place, tensor: torch.Tensor | None) -> None:
        if tensor is None:
            return
        numbers = own_numbers(tensor)
        digest = digest_of_numbers(numbers)
        self.digests[place] = self.digests[place] + digest if place in self.digests else digest
        self.tensors[place] = {"shape": list(numbers.shape), "roundoff": roundoff_of(numbers.dtype)}
        if place == self.wanted:
            value = numbers.to("cpu", torch.float32, copy=True)
            self.wanted_tensor = value if self.wanted_tensor is None else self.wanted_tensor + value

    def add_to(self, observation: Observation, sources: dict[str, str]) -> Observation:
        """`sources` has a line of the engine for some phases."""

        def turn_of(place: Place) -> tuple[int, int, bool]:
            call = self.calls[place[0]]
            return call["step"], call["share"], call["pass"] == NO_PASS

        places = sorted(self.tensors, key=turn_of)
        tensors = [dict(zip(("call", "role", "path"), place, strict=True)) | self.tensors[place] for place in places]
        observation.notes["trace"] = {"calls": self.calls, "tensors": tensors, "sources": sources}
        rows = [self.digests[place].to(self.digests[places[0]].device) for place in places]
        observation.tensors["trace digests"] = torch.stack(rows) if rows else torch.zeros(0, DIGEST_LENGTH)
        if self.wanted_tensor is not None:
            observation.tensors["trace tensor"] = self.wanted_tensor
        return observation

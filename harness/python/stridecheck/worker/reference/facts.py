"""Which features of generated models a user's model has. With these a catalogued fault can explain its findings."""

from torch import nn

# For each place, whether one batch gave it a gradient.
Use = tuple[bool, ...]


def facts_of(module: nn.Module, places: list[nn.Parameter], uses: list[Use]) -> list[str]:
    return facts_of_parameters(module) + facts_of_use(places, uses)


def facts_of_parameters(module: nn.Module) -> list[str]:
    parameters = list(module.parameters())
    is_there = {
        "scalar": any(parameter.dim() == 0 for parameter in parameters),
        "empty": any(parameter.numel() == 0 for parameter in parameters),
        "frozen": not all(parameter.requires_grad for parameter in parameters),
        "tied": len(list(module.named_parameters(remove_duplicate=False))) > len(parameters),
        "indivisible": any(parameter.numel() % 2 for parameter in parameters),
        "permuted": not all(parameter.is_contiguous() for parameter in parameters),
        "attention": any(isinstance(part, nn.MultiheadAttention) for part in module.modules()),
    }
    return [name for name, holds in is_there.items() if holds]


def facts_of_use(places: list[nn.Parameter], uses: list[Use]) -> list[str]:
    if len(set(uses)) > 1:
        return ["unused", "unused_by_micro_batch", "unused_by_rank", "routed"]
    is_unused = [parameter.requires_grad and not is_used for parameter, is_used in zip(places, uses[0], strict=True)]
    return ["unused"] if any(is_unused) else []

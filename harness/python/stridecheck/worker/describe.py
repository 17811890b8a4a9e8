"""The answer to a `describe` request: what the subject can do, and under which versions and workarounds."""

import sys
from typing import Any

import torch
import torch.distributed as dist

from .catalogue import built_in_rows
from .collectives import operations_of
from .errors import Unusable
from .large import MOST_PARAMETERS_OF_A_SMALL_MODEL
from .large.on_ranks import release_memory
from .leaks import LEAK_WORKAROUND
from .near_misses import module_warnings
from .operators.function import signature_in
from .operators.tagged import tagged_operators
from .own_model_checks import describe_model
from .parallel.reused_groups import GROUPS_WORKAROUND
from .subject import Subject
from .torch_settings import torch_workarounds

KEYWORDS = ("group", "async_op")


def describe(subject: Subject, settings: dict[str, Any]) -> dict[str, Any]:
    try:
        return description_of(subject, settings)
    except Unusable as problem:
        return {"problem": str(problem)}


def description_of(subject: Subject, settings: dict[str, Any]) -> dict[str, Any]:
    engine = getattr(subject.module, "Engine", None)
    embedding = getattr(subject.module, "Embedding", None)
    is_backend = subject.row is not None and subject.row.is_backend
    versions = imported_versions()
    packages = ", ".join(f"{package} {version}" for package, version in versions.items())
    notes = [f"Python {sys.version.split()[0]}, {packages}"]
    spec = spec_of(subject, engine, settings, notes) if engine else None
    parallel = declared_parallel(subject, settings, notes)
    declare_trainer = subject.hook("declare_trainer")
    trainer = declare_trainer(settings, notes) if declare_trainer else None
    warnings = [note.removeprefix("warning: ") for note in notes if note.startswith("warning: ")]
    parameters = describe_model(subject.build_own_model) if subject.build_own_model else []
    is_of_a_type = hasattr(subject.build_own_model, "architecture")
    is_large = not is_of_a_type and sum(each["size"] for each in parameters) > MOST_PARAMETERS_OF_A_SMALL_MODEL
    if is_large:
        release_memory()
    return {
        "versions": versions,
        "notes": notes,
        "workarounds": torch_workarounds(settings["device"])
        + ([LEAK_WORKAROUND] if engine or trainer else [])
        + subject.workarounds,
        "warnings": warnings if subject.row else module_warnings(subject.module),
        "collectives": operations_of(subject.collectives),
        "collective_abilities": abilities_of(subject.collectives, is_backend),
        "is_backend": is_backend,
        "backend_has": backend_abilities(settings["device"]),
        "engine": spec,
        "resumes": hasattr(engine, "save") and hasattr(engine, "load"),
        "embedding": [name for name in ("lookup", "cross_entropy") if hasattr(embedding, name)],
        "resizes": hasattr(embedding, "resize"),
        "operators": declared_operators(subject),
        "parallel": parallel,
        "signature": None if subject.row else signature_in(subject.module),
        "contract": getattr(subject.module, "CONTRACT", []),
        "trainer": trainer,
        "compiles": "compile" in settings.get("asked_options", []),
        "model_is_of_a_type": is_of_a_type,
        "model_is_large": is_large,
        "model_is_from_case": bool(settings.get("model_is_from_case")),
        "parameters": parameters,
    }


def declared_operators(subject: Subject) -> dict[str, Any] | None:
    operators = subject.hook("Operators")
    return {**tagged_operators(), "all_replicated": operators.all_replicated} if operators else None


def why_not_parallel(subject: Subject, settings: dict[str, Any]) -> str:
    """It is empty unless something keeps a built-in subject's `ParallelEngine` from running."""
    if subject.row is None:
        return ""
    if subject.row.reads_config and settings.get("config"):
        return "--config pins every case, and the file describes no mesh"
    if hasattr(subject.parallel, "why_not_parallel"):
        return str(subject.parallel.why_not_parallel())
    return ""


def declared_parallel(subject: Subject, settings: dict[str, Any], notes: list[str]) -> dict[str, Any] | None:
    module = subject.parallel
    if module is None:
        return None
    if reason := why_not_parallel(subject, settings):
        notes.append(f"the suite parallel is left out: {reason}")
        return None
    engine = module.ParallelEngine
    declare = module.parallel_spec if subject.row else getattr(engine, "spec", None)
    if declare is None:
        raise Unusable("ParallelEngine has no spec; add a static method that returns its axes and features")
    device = settings["device"]
    own_workarounds = module.parallel_workarounds(device) if subject.row else subject.workarounds
    return {
        "engine": declare(),
        "resumes": hasattr(engine, "save") and hasattr(engine, "load"),
        "contract": getattr(module, "CONTRACT", []),
        "workarounds": [*torch_workarounds(device), LEAK_WORKAROUND, GROUPS_WORKAROUND, *own_workarounds],
    }


def imported_versions() -> dict[str, str]:
    """The version of PyTorch, and of Transformers and each built-in subject's package if this process has them."""
    packages = dict.fromkeys(["torch", *(row.package for row in built_in_rows()), "transformers"])
    return {name: sys.modules[name].__version__.partition("+")[0] for name in packages if name in sys.modules}


def spec_of(subject: Subject, engine: Any, settings: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """A built-in subject declares its spec outside its class, which keeps the spec out of exported scripts."""
    declare = subject.hook("spec") or getattr(engine, "spec", None)
    spec: dict[str, Any] = declare() if declare else {}
    if apply_settings := subject.hook("apply_settings"):
        spec = apply_settings(spec, settings, notes)
    return spec


def abilities_of(comm: Any, is_backend: bool) -> dict[str, Any]:
    """A user's module lists the keywords that it honours, because a signature cannot tell."""
    keywords = KEYWORDS if is_backend else getattr(comm, "KEYWORDS", ())
    if not isinstance(keywords, list | tuple | set) or not set(keywords) <= set(KEYWORDS):
        raise Unusable(f"KEYWORDS is {keywords!r}; make it a list of any of {KEYWORDS}")
    coalesced = ["all_reduce"] if hasattr(comm, "all_reduce_coalesced") else []
    if comm is dist:
        coalesced += ["all_gather_into_tensor", "reduce_scatter_tensor"]
    return {
        "spec": {"sub_groups": "group" in keywords},
        "coalesced": coalesced,
        "asynchronous": operations_of(comm) if "async_op" in keywords else [],
    }


def backend_abilities(device: str) -> dict[str, bool]:
    """What the backend has only in some releases, or only on some GPUs."""
    if device == "cuda":
        return {"all_to_all": True, "float8": torch.cuda.get_device_capability() >= (9, 0), "nccl2": uses_nccl2()}
    return {"all_to_all": gloo_has_all_to_all(), "float8": True}


def uses_nccl2() -> bool:
    """It looks at the group itself, because a build may have both of PyTorch's classes for NCCL."""
    world: Any = dist.group.WORLD
    nccl2 = getattr(torch._C._distributed_c10d, "ProcessGroupNCCL2", None)
    return nccl2 is not None and isinstance(world._get_backend(torch.device("cuda")), nccl2)


def gloo_has_all_to_all() -> bool:
    """It tries the call, because a nightly's version number does not say which commits it has."""
    inputs = [torch.zeros(1) for _ in range(dist.get_world_size())]
    outputs = [torch.zeros(1) for _ in inputs]
    try:
        dist.all_to_all(outputs, inputs)
    except RuntimeError as error:
        if "does not support alltoall" in str(error):
            return False
        raise
    return True

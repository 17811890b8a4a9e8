"""Finds the function that builds the model of `--model`. Transformers is imported only for a model that needs it."""

from typing import Any

from .errors import Unusable
from .importing import import_module
from .own_model import Build

HUGGING_FACE_PREFIX = "hf:"


def hugging_face(part: str) -> Any:
    return import_module(f"{__package__}.hugging_face.{part}")


def find_model(settings: dict[str, Any]) -> Build:
    written: str = settings["model"]
    if not written.startswith(HUGGING_FACE_PREFIX):
        return find_function(written)
    name = written.removeprefix(HUGGING_FACE_PREFIX)
    build: Build = hugging_face("naming").model_named(name, may_read_a_config=not settings.get("model_is_from_case"))
    return build


def find_function(reference: str) -> Build:
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise Unusable(f"--model is {reference}; write it as FILE.py:FUNCTION or hf:TYPE")
    function: Build | None = getattr(import_module(file), name, None)
    if not callable(function):
        raise Unusable(f"{file} has no function {name}; name one that returns a module, a batch and a loss")
    return function


def model_of_request(request: dict[str, Any], of_the_run: Build | None) -> Any:
    """A case of a Hugging Face type has a config of its own."""
    plan = request.get("plan")
    written = plan.get("architecture") if isinstance(plan, dict) else None
    if written is None:
        return of_the_run
    hugging_face("naming").require_type(written["type"])
    return hugging_face("model").HuggingFaceModel(hugging_face("config").Architecture(**written))


def choices_of(build: Build, draws_rates: bool) -> tuple[dict[str, Any] | None, list[str]]:
    """What the driver may draw of the model, with notes for the report. A user's function leaves nothing to draw."""
    if not hasattr(build, "architecture"):
        return None, []
    choices, notes = hugging_face("choices").architecture_choices(build.architecture, draws_rates)
    return choices, notes

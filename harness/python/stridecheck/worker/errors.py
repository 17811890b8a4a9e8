"""The worker's own errors, and the form in which it reports a subject's."""

import traceback
from pathlib import Path


class Unusable(Exception):
    """The subject cannot be run. The text names the cause and the remedy."""


class Unexportable(Exception):
    """A script for the case would not do what the worker does. The text names the cause and the remedy."""


def signature_of(error: BaseException) -> str:
    """The error's type and the place that raised it. The driver tells one fault from another by these."""
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(innermost.filename).name}:{innermost.lineno} in {innermost.name}"


def error_payload(error: BaseException) -> bytes:
    """The payload of an ERROR frame: the error's text, a NUL byte, and its signature."""
    text = f"{type(error).__name__}: {error}".replace("\0", "\\0")
    return f"{text}\0{signature_of(error)}".encode(errors="replace")

"""The worker's own errors, and the form in which it reports a subject's."""

import dis
import re
import traceback
from pathlib import Path

# They end before a number, a path or a capitalised name such as a dtype's, because those change as a case shrinks.
OPENING_WORDS = re.compile(r"[A-Za-z][a-z_]*\b( [a-z_]+\b){0,5}")


class Unusable(Exception):
    """The subject cannot be run. The text names the cause and the remedy."""


class Unexportable(Exception):
    """A script for the case would not do what the worker does. The text names the cause and the remedy."""


def signature_of(error: BaseException) -> str:
    """The error's type and the place that raised it. The driver tells one fault from another by these."""
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{type(error).__name__} at {Path(innermost.filename).name}:{innermost.lineno} in {innermost.name}"
    # One call into C++, such as a backward pass, can fail in many places, so the text's opening words are added.
    words = OPENING_WORDS.match(str(error)) if comes_from_a_call(error) else None
    return f'{place} saying "{words[0]}"' if words else place


def comes_from_a_call(error: BaseException) -> bool:
    """Whether compiled code raised it, rather than a `raise` or an `assert` in Python."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return last is not None and not dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]].startswith("RAISE")


def short_text_of(error: BaseException) -> str:
    """One line. The text of an `Unusable` is ours, and needs neither its type nor a cut."""
    if isinstance(error, Unusable):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def error_payload(error: BaseException) -> bytes:
    """The payload of an ERROR frame: the error's text, a NUL byte, and its signature."""
    text = f"{type(error).__name__}: {error}".replace("\0", "\\0")
    return f"{text}\0{signature_of(error)}".encode(errors="replace")

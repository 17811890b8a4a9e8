"""The life of a forked rank. It goes on after an error, so that its peers see no closed connection."""

import faulthandler
import json
import os
import resource
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .channel import Channel, Message
from .errors import Unusable, error_payload
from .late_imports import LateImports
from .subject import Subject


def serve_cases(
    seat: dict[str, Any], cases: int, control: int, subject: Subject | Unusable | None, settings: dict[str, Any]
) -> None:
    faulthandler.enable(all_threads=False)
    # An abort prints no stack, because that would push the reason for it out of the output that is kept.
    signal.signal(signal.SIGABRT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Batch scheduling has no wake-up preemption, which halves the time of a round trip on busy cores.
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    channel = Channel(cases)
    late_imports = LateImports()
    if not isinstance(subject, Subject):
        answer_each(channel, lambda _: json.dumps({"problem": str(subject)}).encode(), late_imports)
        return
    from .requests import Requests

    try:
        requests = Requests(subject, seat, control, settings)
    except BaseException as error:
        report(channel, error)
        while channel.receive():
            pass
        return
    answer_each(channel, requests.answer, late_imports)


def answer_each(channel: Channel, answer: Callable[[bytes], bytes], late_imports: LateImports) -> None:
    channel.send(Message.READY)
    while frame := channel.receive():
        try:
            result = answer(frame[2])
        except BaseException as error:
            late_imports.note()
            report(channel, error)
        else:
            late_imports.note()
            channel.send(Message.RESULT, result)


def report(channel: Channel, error: BaseException) -> None:
    """Tells the driver of the error, or ends the process if its GPU is past use."""
    from .group import lasting_cuda_error, tell_of_open_nccl_group

    traceback.print_exception(error, limit=-4)
    if cause := lasting_cuda_error():
        print(cause)
        os.abort()
    tell_of_open_nccl_group()
    channel.send(Message.ERROR, error_payload(error))

"""Imports the subject once, and forks a rank for each of the agent's requests."""

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from .errors import Unusable
from .late_imports import LateImports
from .subject import Subject, load_subject

AGENT_SOCKET = 3
PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15


def serve(settings: dict[str, Any]) -> None:
    agent = os.getppid()
    follow(agent, b"stridecheck-py")
    # Imports make many objects and little garbage, so collecting during them only costs time.
    gc.disable()
    with silenced():
        subject = try_loading(settings)
    restart_if_cuda_started(settings, "imports_late")
    late_imports = LateImports()
    if isinstance(subject, Subject):
        late_imports.add(subject.hook("IMPORTED_LATE") or [])
    may_import = not settings.get("imports_late") and not settings.get("imports_no_more")
    # The heap is frozen, because each rank's first collection would otherwise copy all of its pages.
    gc.freeze()
    gc.enable()
    requests = socket.socket(fileno=AGENT_SOCKET)
    while True:
        select.select([requests], [], [])
        with silenced():
            has_grown = may_import and late_imports.catch_up()
        if has_grown:
            restart_if_cuda_started(settings, "imports_no_more")
            gc.freeze()
        seat, descriptors, _, _ = socket.recv_fds(requests, 1 << 16, 3)
        if not seat:
            return
        # The rank is a grandchild, so that the agent adopts it and learns how it ends.
        go_between = os.fork()
        if go_between == 0:
            rank = os.fork()
            if rank == 0:
                requests.close()
                become_rank(agent, json.loads(seat), descriptors, subject, settings)
            os.setpgid(rank, rank)
            requests.send(f"{rank}\n".encode())
            os._exit(0)
        status = os.waitpid(go_between, 0)[1]
        # LLVM's OpenMP makes this file in every forked process, and only a clean exit removes it.
        with contextlib.suppress(OSError):
            os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{go_between}_{os.getuid()}")
        if status != 0:
            return
        for descriptor in descriptors:
            os.close(descriptor)


def try_loading(settings: dict[str, Any]) -> Subject | Unusable | None:
    try:
        return load_subject(settings)
    except Unusable as problem:
        return problem


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    complaints, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    yield
    os.dup2(complaints, 2)
    os.close(complaints)
    os.close(nowhere)


def restart_if_cuda_started(settings: dict[str, Any], remedy: str) -> None:
    """A forked child could not use the GPU, so what started CUDA must be imported by each rank for itself."""
    if remedy not in settings and has_started_cuda():
        os.execv(sys.executable, [*sys.orig_argv[:-1], json.dumps({**settings, remedy: True})])


def has_started_cuda() -> bool:
    """The driver's threads would not tell, since NVML starts one of the same name and leaves forking safe."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call fails until the driver is initialised, and does not initialise it.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def follow(agent: int, name: bytes) -> None:
    """Makes this process end when the agent does."""
    libc = ctypes.CDLL(None)
    while os.getppid() != agent:
        os.kill(agent, 0)
        time.sleep(0.001)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    libc.prctl(PR_SET_NAME, name)
    os.kill(agent, 0)


def become_rank(
    agent: int,
    seat: dict[str, Any],
    descriptors: list[int],
    subject: Subject | Unusable | None,
    settings: dict[str, Any],
) -> NoReturn:
    try:
        cases, control, output = descriptors
        os.dup2(output, 1)
        os.dup2(output, 2)
        follow(agent, b"stridecheck-rnk")
        os.environ.update(seat["environment"])
        from .rank import serve_cases

        serve_cases(seat, cases, control, subject or try_loading({**settings, "imports_late": False}), settings)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

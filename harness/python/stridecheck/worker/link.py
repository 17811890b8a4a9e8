"""A rank's second channel: the group's key-value store, and answers to probes."""

import ctypes
import datetime
import json
import os
import pickle
import threading
import time
from pathlib import Path

import torch.distributed as dist

from .channel import Channel, Message
from .record import Recorder


def as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Link(dist.Store):
    """Every write goes to the driver and comes back to all ranks in one order, so no port or file is needed."""

    def __init__(self, descriptor: int, rank: int) -> None:
        super().__init__()
        self.channel = Channel(descriptor)
        self.rank = rank
        self.table: dict[str, bytes] = {}
        self.echoes: list[bytes | None] = []
        self.changed = threading.Condition()
        self.writing = threading.Lock()
        self.recorder = Recorder()
        self.sleep = SleepWatch()
        threading.Thread(target=self.serve, daemon=True).start()

    def answer_probe(self, probe: int, with_places: bool) -> None:
        answer: dict[str, object] = {"probe": probe, "entered": 0, "asleep": self.sleep.seconds()}
        try:
            answer |= self.recorder.record(with_places)
        except (KeyError, RuntimeError, ValueError):
            # The subject has destroyed a group meanwhile. With no record, no collective of a peer counts as unmet.
            answer["left_out"] = 1
        self.channel.send(Message.PROGRESS, json.dumps(answer).encode())

    def send_record_on_terminate(self) -> None:
        """Gloo ends the process from a thread of its own when the ranks' sizes differ. The record then says where."""

        def last_words() -> None:
            self.answer_probe(0, with_places=True)
            usual_handler()

        handler_type = ctypes.CFUNCTYPE(None)
        set_terminate = ctypes.CDLL("libstdc++.so.6")._ZSt13set_terminatePFvvE
        set_terminate.restype = handler_type
        self.terminate_handler = handler_type(last_words)
        usual_handler = set_terminate(self.terminate_handler)

    def serve(self) -> None:
        while frame := self.channel.receive():
            kind, rank, payload = frame
            if kind == Message.PROBE:
                self.answer_probe(**json.loads(payload))
                continue
            with self.changed:
                result = self.apply(*pickle.loads(payload))
                if rank == self.rank:
                    self.echoes.append(result)
                self.changed.notify_all()

    def apply(self, kind: str, key: str, value: bytes, expected: bytes) -> bytes | None:
        if kind == "delete":
            return self.table.pop(key, None)
        if kind == "add":
            value = b"%d" % (int(self.table.get(key, 0)) + int(value))
        if kind != "compare_set" or self.table.get(key, b"") == expected:
            self.table[key] = value
        return self.table.get(key, expected)

    def write(self, kind: str, key: str, value: str | bytes = b"", expected: str | bytes = b"") -> bytes | None:
        with self.writing, self.changed:
            self.channel.send(Message.STORE_WRITE, pickle.dumps((kind, key, as_bytes(value), as_bytes(expected))))
            self.changed.wait_for(lambda: self.echoes)
            return self.echoes.pop()

    def set(self, key: str, value: str | bytes) -> None:
        self.write("set", key, value)

    def add(self, key: str, value: int) -> int:
        return int(self.write("add", key, str(value)) or 0)

    def compare_set(self, key: str, expected_value: str | bytes, desired_value: str | bytes) -> bytes:
        return self.write("compare_set", key, desired_value, expected_value) or b""

    def delete_key(self, key: str) -> bool:
        return self.write("delete", key) is not None

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self.table[key]

    def wait(self, keys: list[str], timeout: datetime.timedelta | None = None) -> None:
        with self.changed:
            if not self.changed.wait_for(lambda: self.check(keys), timeout.total_seconds() if timeout else None):
                raise TimeoutError(f"Timed out waiting for {keys} in the store")

    def check(self, keys: list[str]) -> bool:
        return all(key in self.table for key in keys)

    def num_keys(self) -> int:
        return len(self.table)

    def clone(self) -> "Link":
        return self


class SleepWatch:
    """How long the main thread has slept in a process that does nothing else. A busy machine does not look so."""

    def __init__(self) -> None:
        self.main_clock = time.pthread_getcpuclockid(threading.get_ident())
        self.since = self.main_time = self.other_time = 0.0

    def seconds(self) -> float:
        now = time.monotonic()
        main_time = time.clock_gettime(self.main_clock)
        other_time = time.process_time() - time.thread_time()
        tasks = [task for task in Path("/proc/self/task").iterdir() if task.name != str(threading.get_native_id())]
        # Gloo's event loop wakes a hundred times a second, and takes well under this share.
        others_worked = other_time - self.other_time > 0.002 + 0.02 * (now - self.since)
        if main_time != self.main_time or others_worked or not is_asleep(Path(f"/proc/self/task/{os.getpid()}")):
            self.since, self.main_time, self.other_time = now, main_time, other_time
        return now - self.since if all(map(is_asleep, tasks)) else 0.0


def is_asleep(task: Path) -> bool:
    try:
        return (task / "stat").read_text().rpartition(")")[2].split()[0] == "S"
    except OSError:
        return False

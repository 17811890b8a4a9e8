"""Frames over a stream socket, as in include/stridecheck/ranks/channel.hpp."""

import enum
import socket
import struct
import threading

HEADER = struct.Struct("=IIII")


class Message(enum.IntEnum):
    PROBE = 3
    STORE_WRITE = 4
    READY = 5
    RESULT = 6
    ERROR = 7
    PROGRESS = 11


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.reader = self.socket.makefile("rb")
        self.sending = threading.Lock()

    def send(self, kind: Message, payload: bytes = b"") -> None:
        with self.sending:
            self.socket.sendall(HEADER.pack(kind, 0, 0, len(payload)) + payload)

    def receive(self) -> tuple[int, int, bytes] | None:
        """The next frame's kind, rank and payload, or None once the other end has closed."""
        header = self.reader.read(HEADER.size)
        if len(header) < HEADER.size:
            return None
        kind, _, rank, size = HEADER.unpack(header)
        return kind, rank, self.reader.read(size)

"""Python's plain values over a socket. Both ends are the same interpreter."""

from __future__ import annotations

import marshal
import socket
from typing import Any

_LENGTH_BYTES = 4


def send(connection: socket.socket, value: Any) -> None:
    """Raises OSError if the other end is gone."""
    data = marshal.dumps(value)
    connection.sendall(len(data).to_bytes(_LENGTH_BYTES, "little") + data, socket.MSG_NOSIGNAL)


def _read(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data


def receive(connection: socket.socket) -> Any:
    """Raises OSError if the other end is gone."""
    length = int.from_bytes(_read(connection, _LENGTH_BYTES), "little")
    return marshal.loads(_read(connection, length))

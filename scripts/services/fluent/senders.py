"""Sends to a forward receiver on 127.0.0.1. usage: senders.py PORT FUNCTION [ARGUMENT]...

fluent-logger speaks only the Message mode, with no acknowledgements and no handshake. The rest is written here from
the specification, with the MessagePack library that it uses.
"""

import gzip
import hashlib
import logging
import os
import signal
import socket
import ssl
import sys
from typing import Any

import msgpack  # type: ignore
from fluent import handler, sender  # type: ignore

HOST = "127.0.0.1"
PORT = int(sys.argv[1])
TIME = 1772532902.25


def records() -> None:
    with sender.FluentSender("shop", host=HOST, port=PORT, timeout=120, nanosecond_precision=True) as client:
        for order in range(1000):
            assert client.emit_with_time("orders", TIME, {"order": order, "cart": {"items": ["café"]}})
    to_fluent = handler.FluentHandler("shop.log", host=HOST, port=PORT, timeout=120)
    to_fluent.setFormatter(handler.FluentRecordFormatter({"level": "%(levelname)s"}))
    logger = logging.getLogger("shop")
    logger.addHandler(to_fluent)
    logger.error("disk is full")
    to_fluent.close()


def read(connection: socket.socket) -> Any:
    unpacker = msgpack.Unpacker()
    while received := connection.recv(4096):
        unpacker.feed(received)
        for value in unpacker:
            return value
    raise EOFError


def send_chunk(connection: socket.socket, mode: str, numbers: range) -> None:
    entries = [[sender.EventTime(TIME), {"log": f"line {number}"}] for number in numbers]
    options = {"chunk": f"chunk {numbers.start}"}
    packed = [msgpack.packb(entry) for entry in entries]
    messages: dict[str, list[Any]] = {
        "message": [mode, *entries[0], options],
        "forward": [mode, entries, options],
        "packed": [mode, b"".join(packed), options],
        "compressed": [mode, b"".join(map(gzip.compress, packed)), options | {"compressed": "gzip"}],
    }
    connection.sendall(msgpack.packb(messages[mode]))
    assert read(connection) == {"ack": options["chunk"]}


def chunks_then_kill(mode: str, server_pid: str) -> None:
    size = 1 if mode == "message" else 50
    with socket.create_connection((HOST, PORT), timeout=120) as connection:
        for first in range(0, 200, size):
            send_chunk(connection, mode, range(first, first + size))
        os.kill(int(server_pid), signal.SIGKILL)


def with_key(key: str) -> None:
    plain = socket.create_connection((HOST, PORT), timeout=120)
    with ssl.create_default_context(cafile="cert.pem").wrap_socket(plain, server_hostname=HOST) as connection:
        _, helo = read(connection)
        salt = os.urandom(16)

        def digest(host: str) -> str:
            return hashlib.sha512(salt + host.encode() + helo["nonce"] + key.encode()).hexdigest()

        connection.sendall(msgpack.packb(["PING", "web1", salt, digest("web1"), "", ""]))
        _, is_accepted, reason, server, proof = read(connection)
        assert is_accepted and proof == digest(server), reason
        send_chunk(connection, "forward", range(1))


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])

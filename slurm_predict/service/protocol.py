"""What the plugin and the service say to each other: one request and one answer for each connection.

Both are `spredict/1 BYTES\\n` and then `NAME=VALUE` pairs, each ended by a zero byte.
"""

import os
import re
import socket
from collections.abc import Mapping

MOST_REQUEST_BYTES = 1 << 20
_MOST_HEADER_BYTES = 32
_HEADER = re.compile(rb"spredict/1 (\d{1,8})\n")

Fields = Mapping[str, str]
# This script is read once at start-up, so that no user has to wait for modules and tables to load.
WARM_UP_SCRIPT = (
    "#!/bin/bash\ntorchrun train.py --model resnet50 --dataset imagenet --batch-size 32 --epochs 1\n"
)


def message(fields: Fields) -> bytes:
    body = os.fsencode("".join([f"{name}={value}\0" for name, value in fields.items()]))
    return b"spredict/1 %d\n%s" % (len(body), body)


def send(connection: socket.socket, fields: Fields) -> None:
    connection.sendall(message(fields))


def receive(connection: socket.socket) -> Fields:
    """Read one message. Raises ValueError if it is malformed or cut short, or else OSError."""
    text = _more(connection)
    while b"\n" not in text and len(text) < _MOST_HEADER_BYTES:
        text += _more(connection)
    if not (header := _HEADER.match(text)) or int(header[1]) > MOST_REQUEST_BYTES:
        raise ValueError("not a message of spredict's plugin")
    end = header.end() + int(header[1])
    while len(text) < end:
        text += _more(connection)
    body = os.fsdecode(text[header.end() : end])
    pairs = [pair.partition("=") for pair in body.split("\0")[:-1]]
    return {name: value for name, _, value in pairs}


def _more(connection: socket.socket) -> bytes:
    if text := connection.recv(1 << 16):
        return text
    raise ValueError("the message is cut short")

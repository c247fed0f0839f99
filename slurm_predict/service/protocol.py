"""What the plugin and the service say to each other: one request and one answer for each connection.

Both are `spredict/1 BYTES\\n` and then `NAME=VALUE` pairs, each ended by a zero byte.
"""

import os
import re
import socket
from collections.abc import Mapping

from slurm_predict.records.frozen import frozen

MOST_REQUEST_BYTES = 1 << 20
_MOST_MESSAGE_BYTES = 2000
_MOST_HEADER_BYTES = 32
_HEADER = re.compile(rb"spredict/1 (\d{1,8})\n")

Fields = Mapping[str, str]
# Asked once at the start, so that no user waits for modules and tables to load.
WARM_UP_SCRIPT = (
    "#!/bin/bash\ntorchrun train.py --model resnet50 --dataset imagenet --batch-size 32 --epochs 1\n"
)


@frozen
class Answer:
    """What the plugin is to do. `Answer()` leaves the job untouched."""

    mark: str | None = None  # to append to AdminComment
    limit_s: int | None = None
    time_min_s: int | None = None
    comment: str | None = None  # the whole new Comment
    message: str = ""  # lines for sbatch's stderr

    def fields(self) -> Fields:
        given = {
            "mark": self.mark,
            "time_limit": self.limit_s and str(self.limit_s // 60),
            "time_min": self.time_min_s and str(self.time_min_s // 60),
            "comment": self.comment,
            "message": self.message.encode(errors="replace")[:_MOST_MESSAGE_BYTES].decode(errors="ignore"),
        }
        return {name: value for name, value in given.items() if value}


def message(fields: Fields) -> bytes:
    body = os.fsencode("".join([f"{name}={value}\0" for name, value in fields.items()]))
    return b"spredict/1 %d\n%s" % (len(body), body)


def send(connection: socket.socket, fields: Fields) -> None:
    connection.sendall(message(fields))


def receive(connection: socket.socket) -> Fields:
    """Raises ValueError for anything but a whole message, and OSError."""
    text = _more(connection)
    while b"\n" not in text and len(text) < _MOST_HEADER_BYTES:
        text += _more(connection)
    if not (header := _HEADER.match(text)) or int(header[1]) > MOST_REQUEST_BYTES:
        raise ValueError("not a message of spredict's plugin")
    while len(text) < (end := header.end() + int(header[1])):
        text += _more(connection)
    pairs = [pair.partition("=") for pair in os.fsdecode(text[header.end() : end]).split("\0")[:-1]]
    return {name: value for name, _, value in pairs}


def _more(connection: socket.socket) -> bytes:
    if text := connection.recv(1 << 16):
        return text
    raise ValueError("the message is cut short")

"""What the plugin and the service say to each other: one request and one answer for each connection.

Both are `spredict/1 BYTES\\n` and then `NAME=VALUE` pairs, each ended by a zero byte.
"""

import os
import re
import socket
from collections.abc import Mapping

from slurm_predict.records.frozen import frozen
from slurm_predict.service.postponed import Postponed

MOST_REQUEST_BYTES = 1 << 20
_MOST_MESSAGE_BYTES = 2000
_MOST_HEADER_BYTES = 32
_HEADER = re.compile(rb"spredict/1 (\d{1,8})\n")

Fields = Mapping[str, str]
# This script is read once at start-up, so that no user has to wait for modules and tables to load.
WARM_UP_SCRIPT = (
    "#!/bin/bash\ntorchrun train.py --model resnet50 --dataset imagenet --batch-size 32 --epochs 1\n"
)


@frozen
class PluginReply:
    """What the plugin is to do. `PluginReply()` leaves the job untouched."""

    mark: str | None = None  # to append to AdminComment
    limit_s: int | None = None
    time_min_s: int | None = None
    comment: str | None = None  # the whole new Comment
    message: str = ""  # lines for sbatch's stderr
    later: Postponed | None = None  # the plugin only asks the site's script about its limit

    def fields(self) -> Fields:
        cut_message = self.message.encode(errors="replace")[:_MOST_MESSAGE_BYTES]
        later_s = self.later and self.later.limit_s
        given = {
            "mark": self.mark,
            "time_limit": str(self.limit_s // 60) if self.limit_s else None,
            "time_min": str(self.time_min_s // 60) if self.time_min_s else None,
            "later_time_limit": str(later_s // 60) if later_s else None,
            "comment": self.comment,
            "message": cut_message.decode(errors="ignore"),  # the cut may have split a character
        }
        return {name: value for name, value in given.items() if value}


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

"""Text as people save it, read within a size limit; and text made safe to print."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError

MOST_TOML_BYTES = 4 << 20
_UNDECODED = "\ufffd"  # what `decode_text` puts in place of a byte that is not UTF-8
NOT_TEXT = "not a text file in UTF-8; if it is UTF-16 or a spreadsheet, save it as UTF-8 text"
# Common mistakes on a line of TOML that does not parse, and what to do about each.
_SLIPS = {
    _UNDECODED: "save the file as UTF-8",
    r"=\s*\d+,\d+\s*(#|$)": "write decimals with a point",
    "[\u00a0\u202f\u200b]": "the line has a no-break or invisible space; type a plain one",
    "[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"=\s*(?!true\b|false\b)[A-Za-z/~]": "put text in quotes, and write true and false in lower case",
}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes) -> str:
    """Read bytes as UTF-8. A byte order mark is dropped, and every kind of line end becomes \\n.

    A byte that is not UTF-8 becomes U+FFFD. That is harmless in a comment or a title, and
    `require_decoded` refuses it in a value.
    """
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace").read()


def require_decoded(value: str, file: str | Path, line: int | None) -> None:
    """Refuse a value that lost a character in `decode_text`, since it could be taken for another value."""
    if _UNDECODED in value:
        cause = f"{value.strip()[:60]!r} has a character that is not UTF-8; save the file as UTF-8"
        raise InputError(cause, file, line)


def require_decoded_outside_comments(text: str, file: str | Path) -> None:
    """Apply `require_decoded` to each line of a file in which `#` starts a comment."""
    for number, line in enumerate(text.split("\n"), 1):
        require_decoded(line.partition("#")[0], file, number)


def read_text(path: Path, most_bytes: int) -> str:
    """Read a text file that the user named, which may be a pipe."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    if len(data) > most_bytes:
        raise InputError(f"larger than the limit of {most_bytes / 2**20:g} MiB", path)
    text = decode_text(data)
    if "\0" in text:
        raise InputError(NOT_TEXT, path, text.count("\n", 0, text.index("\0")) + 1)
    return text


def parse_toml(text: str, file: str | Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
    except RecursionError as error:
        raise InputError("nested too deeply", file) from error
    except ValueError as error:
        raise _syntax_error(str(error), text, file) from error
    if _UNDECODED in text and _UNDECODED in str(table):
        require_decoded_outside_comments(text, file)
        # The character follows a `#` inside a quoted value, so its line is not known.
        raise InputError("a value has a character that is not UTF-8; save the file as UTF-8", file)
    return table


def _syntax_error(message: str, text: str, file: str | Path) -> InputError:
    """Turn tomllib's message into one that names the line and, for a common mistake, the remedy."""
    place = re.search(r" \(at line (\d+), column \d+\)", message)
    line = int(place[1]) if place else text.rstrip("\n").count("\n") + 1
    typed = text.split("\n")[line - 1]
    remedies = [remedy for slip, remedy in _SLIPS.items() if re.search(slip, typed)]
    cause = f"not valid TOML: {message.split(' (at ')[0]}"
    return InputError("; ".join([cause, *remedies]), file, line)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path, MOST_TOML_BYTES), path)


def printable(text: str) -> str:
    """Spell out control characters, so that a job's name cannot steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

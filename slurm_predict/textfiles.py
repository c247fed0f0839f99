"""Text as people save it, read within a size limit; and text made safe to print."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError

MOST_TOML_BYTES = 4 << 20
_SLIPS = {
    r"=\s*\d+,\d+\s*(#|$)": "write decimals with a point",
    "[\u00a0\u202f\u200b]": "the line has a no-break or invisible space; type a plain one",
    "[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"=\s*(?!true\b|false\b)[A-Za-z/~]": "put text in quotes, and write true and false in lower case",
}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or, failing those, Windows' code page; every kind of line end becomes \\n."""
    try:
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most_bytes: int) -> str:
    """A file that the user named. It may be a pipe."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    if len(data) > most_bytes:
        raise InputError(f"larger than the limit of {most_bytes / 2**20:g} MiB", path)
    text = decode_text(data)
    if "\0" in text:
        raise InputError("not a text file", path, text.count("\n", 0, text.index("\0")) + 1)
    return text


def parse_toml(text: str, file: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError("nested too deeply", file) from error
    except ValueError as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        line = int(place[1]) if place else text.rstrip("\n").count("\n") + 1
        cause = f"not valid TOML: {str(error).split(' (at ')[0]}"
        typed = text.split("\n")[line - 1]
        cause += "".join(f"; {remedy}" for slip, remedy in _SLIPS.items() if re.search(slip, typed))
        raise InputError(cause, file, line) from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path, MOST_TOML_BYTES), path)


def printable(text: str) -> str:
    """Control characters spelt out, so that a job's name cannot steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

"""Slurm's compressed lists of node names and of array tasks."""

import itertools
import re
from collections.abc import Iterator

MOST_NAMES = 200_000
_MOST_INDEX = 4_000_000  # the most that MaxArraySize allows


def expand(hostlist: str) -> tuple[str, ...]:
    """Expand a list such as `gpu[01-03,7],cpu1` into its names. Raises ValueError if it is malformed."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", entry)
        if any("[" in part for part in parts):
            raise ValueError(f"{hostlist!r} has an unclosed bracket")
        # The parts alternate between plain text and the ranges inside a pair of brackets.
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        combinations = itertools.product(*(itertools.islice(each, MOST_NAMES + 1) for each in choices))
        names += map("".join, itertools.islice(combinations, MOST_NAMES + 1))
        if len(names) > MOST_NAMES:
            raise ValueError(f"{hostlist!r} names more than {MOST_NAMES} nodes")
    return tuple(names)


def _numbers(ranges: str) -> Iterator[str]:
    """Expand `01-03,7` into 01, 02, 03 and 7."""
    for text in ranges.split(","):
        low, _, high = text.partition("-")
        for number in range(int(low), int(high or low) + 1):
            yield f"{number:0{len(low)}}"


def array_ids(text: str) -> list[int]:
    """Expand an --array value: `0-12:4,20%2` is 0, 4, 8, 12 and 20. Raises ValueError if it is malformed."""
    ids: set[int] = set()
    parts = {part.strip("[] ") for part in text.partition("%")[0].split(",")}
    for part in parts - {""}:
        match = re.fullmatch(r"(\d{1,7})(?:-(\d{1,7})(?::(\d{1,7}))?)?", part, re.ASCII)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else ()
        if not span or span[-1] > _MOST_INDEX:
            raise ValueError(text)
        ids.update(span)
    return sorted(ids)

"""Slurm's compressed lists of node names."""

import itertools
import re

MOST_NAMES = 200_000


def expand(hostlist: str) -> tuple[str, ...]:
    """Expand a list such as `gpu[01-03,7],cpu1` into its names. Raises ValueError if it is malformed."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", entry)
        if any("[" in part for part in parts):
            raise ValueError(f"{hostlist!r} has an unclosed bracket")
        # The parts alternate between plain text and the ranges inside a pair of brackets.
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.islice(itertools.product(*choices), MOST_NAMES + 1))
        if len(names) > MOST_NAMES:
            raise ValueError(f"{hostlist!r} names more than {MOST_NAMES} nodes")
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    """Expand `01-03,7` into 01, 02, 03 and 7. Stops as soon as there are more than MOST_NAMES."""
    numbers = []
    for text in ranges.split(","):
        low, _, high = text.partition("-")
        for number in range(int(low), int(high or low) + 1):
            numbers.append(f"{number:0{len(low)}}")
            if len(numbers) > MOST_NAMES:
                return numbers
    return numbers

"""Slurm's compressed lists of node names."""

import itertools
import re

MOST_NAMES = 200_000


def expand(hostlist: str) -> tuple[str, ...]:
    """`gpu[01-03,7],cpu1` as five names. Raises ValueError for anything else."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\s\[]|\[[^\]]*\]?)+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", entry)
        if any("[" in part for part in parts):
            raise ValueError(f"{hostlist!r} has an unclosed bracket")
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        names += map("".join, itertools.islice(itertools.product(*choices), MOST_NAMES + 1))
        if len(names) > MOST_NAMES:
            raise ValueError(f"{hostlist!r} names more than {MOST_NAMES} nodes")
    return tuple(names)


def _numbers(ranges: str) -> list[str]:
    bounds = (text.partition("-") for text in ranges.split(","))
    numbers = (f"{n:0{len(low)}}" for low, _, high in bounds for n in range(int(low), int(high or low) + 1))
    return list(itertools.islice(numbers, MOST_NAMES + 1))

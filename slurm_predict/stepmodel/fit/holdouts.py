"""Ways to leave rows out, each of which imitates a kind of question that the model will be asked."""

import random
import re
from collections.abc import Callable, Sequence

from slurm_predict.stepmodel.cases import AXES
from slurm_predict.stepmodel.fit.samples import Sample, by_workload, grouped

Fold = set[Sample]  # the samples that are left out
FEWEST_FAMILIES = 8


def families(samples: Sequence[Sample]) -> list[str]:
    """Each sample's family of architectures. Its sizes predict each other too well to be left out singly."""
    words = [re.findall("[a-z]+", sample.point.workload.lower()) or [""] for sample in samples]
    first_words = {found[0] for found in words}
    names = []
    for first, *rest in words:
        # In `tf_efficientnet_b0` the first word is a publisher: other names begin with `efficientnet`.
        has_publisher = rest and len(rest[0]) > 3 and rest[0] in first_words
        names.append(rest[0][:6] if has_publisher else first[:6])
    return names if len(set(names)) >= FEWEST_FAMILIES else [sample.section for sample in samples]


def split(samples: Sequence[Sample], fold: Fold) -> tuple[list[Sample], list[Sample]]:
    """The samples that are kept, and those that are left out."""
    return [s for s in samples if s not in fold], [s for s in samples if s in fold]


def _series(samples: Sequence[Sample]) -> list[list[Sample]]:
    return list(grouped(samples, lambda sample: (sample.section, sample.series)).values())


def levels(rows: Sequence[Sample], axis: str) -> list[float]:
    return sorted({sample.case[axis] for sample in rows if axis in sample.case})


def _at_levels(samples: Sequence[Sample], axis: str, pick: Callable[[list[float]], list[float]]) -> Fold:
    picked = ((rows, pick(levels(rows, axis))) for rows in _series(samples))
    return {sample for rows, chosen in picked for sample in rows if sample.case.get(axis) in chosen}


def between(samples: Sequence[Sample], axis: str, fold: int, folds: int = 3) -> Fold:
    """Leave out every `folds`-th inner value of the axis, in each series."""
    return _at_levels(samples, axis, lambda found: found[1:-1][fold::folds])


def beyond(samples: Sequence[Sample], axis: str) -> Fold:
    """Leave out the last value of the axis, in each series that has three or more."""
    return _at_levels(samples, axis, lambda found: found[-1:] if len(found) >= 3 else [])


def other_gpu(samples: Sequence[Sample], fold: int, folds: int, *, keep_one: bool) -> Fold:
    """Leave out each workload's rows on one of its GPU types. `keep_one` spares a row of each series."""
    left_out: Fold = set()
    for at, rows in enumerate(by_workload(samples).values()):
        on_gpu = list(grouped(rows, lambda sample: str(sample.case["gpu"])).values())
        turn = (at + fold) % max(folds, len(on_gpu))
        if len(on_gpu) > 1 and turn < len(on_gpu):
            left_out.update(on_gpu[turn])
            if keep_one:
                left_out.difference_update(map(ordinary, _series(on_gpu[turn])))
    return left_out


def ordinary(series: Sequence[Sample]) -> Sample:
    """The sample with the fewest GPUs, the highest power limit and the middle batch size."""
    plainest = min((sample.case["gpus"], -sample.case["cap"]) for sample in series)
    rows = [sample for sample in series if (sample.case["gpus"], -sample.case["cap"]) == plainest]
    return sorted(rows, key=lambda sample: sample.case["batch"])[len(rows) // 2]


def other_workloads(samples: Sequence[Sample], fold: int, folds: int) -> Fold:
    """Leave out whole families of workloads, among those whose facts are known."""
    described = [sample for sample in samples if sample.facts]
    names = families(described)
    chosen = set(sorted(set(names))[fold::folds])
    return {sample for sample, name in zip(described, names, strict=True) if name in chosen}


def mixed(samples: Sequence[Sample], fold: int, *, outer: bool) -> Fold:
    """Each workload loses inner or outer values of one of its swept axes; the axes take turns."""
    left_out: Fold = set()
    for at, rows in enumerate(by_workload(samples).values()):
        series = _series(rows)
        fewest = 2 if outer else 3
        axes = [axis for axis in AXES if any(len(levels(one, axis)) >= fewest for one in series)]
        if not axes:
            continue
        turn = at + fold
        axis, round_ = axes[turn % len(axes)], turn // len(axes)
        if not outer:
            left_out |= between(rows, axis, round_ % 2, 2) or between(rows, axis, 0, 2)
        else:
            left_out |= _at_levels(rows, axis, _lowest if round_ % 2 else _highest)
    return left_out


def _lowest(values: list[float]) -> list[float]:
    """About the lowest eighth of the sorted values, but never all of them."""
    return values[:-1][: 1 + len(values) // 8]


def _highest(values: list[float]) -> list[float]:
    return values[1:][-1 - len(values) // 8 :]


def some_workloads(samples: Sequence[Sample], most_rows: int) -> list[Sample]:
    """Draw workloads up to about `most_rows`. One with more rows is likelier to be drawn."""
    chance = random.Random(0)
    workloads = by_workload(samples).values()
    chosen: list[Sample] = []
    for rows in sorted(workloads, key=lambda rows: chance.expovariate(len(rows))):
        if len(chosen) < most_rows:
            chosen += rows[:most_rows]
    return chosen

"""The step model's error on public GPU measurements that it did not see.

usage: python benchmarks/accuracy.py [--intervals] FOLDER [WORD...]

FOLDER holds zeus.csv, perseus.csv, milabench.csv, torchvision.csv, llm_foundry.csv and timm.csv.
WORDs choose rows of the table. --intervals calibrates each model too, which takes four times as long.
"""

import re
import sys
import zlib
from pathlib import Path
from statistics import fmean

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement_table import read_measurements

PUBLISHERS = {"tf", "gluon", "tv", "ig", "ssl", "swsl", "legacy", "adv", "ens", "dm"}


def by_series(rows, folds, held_out):
    """`held_out(points, fold)` picks from one series. Gives the points of each fold."""

    def series(point):
        return point.workload, point.dataset, point.gpu, point.precision, point.optimizer, str(point.options)

    groups = grouped((row.point for row in rows), series).values()
    return [[point for points in groups for point in held_out(points, fold)] for fold in range(folds)]


def values(points, axis):
    return sorted({getattr(point, axis) for point in points})


def inner(axis):
    def pick(points, fold):
        return [point for point in points if getattr(point, axis) in values(points, axis)[1:-1][fold::3]]

    return lambda rows: by_series(rows, 3, pick)


def largest(rows):
    def pick(points, _):
        batches = values(points, "batch_per_gpu")
        return [point for point in points if point.batch_per_gpu in batches[3:][-1:]]

    return by_series(rows, 1, pick)


def sparse(rows):
    def pick(points, _):
        batches, limits = values(points, "batch_per_gpu"), values(points, "power_limit_w")
        batches, limits = batches[::2] + batches[-1:], [limits[at] for at in (0, (len(limits) - 3) // 2, -1)]
        return [p for p in points if not (p.batch_per_gpu in batches and p.power_limit_w in limits)]

    return by_series(rows, 1, pick)


def seen_once(rows):
    everything = [row.point for row in rows]
    jobs, gpus = sorted({(p.workload, p.dataset) for p in everything}), values(everything, "gpu")

    def pick(points, fold):
        turn = jobs.index((points[0].workload, points[0].dataset)) + gpus.index(points[0].gpu)
        batches = values(points, "batch_per_gpu")
        given = batches[len(batches) // 2], values(points, "power_limit_w")[-1]
        return [p for p in points if turn % 6 == fold and (p.batch_per_gpu, p.power_limit_w) != given]

    return by_series(rows, 6, pick)


def each(key):
    return lambda rows: list(grouped((row.point for row in rows), key).values())


def one_type(key, folds):
    """Each group of workloads in turn keeps its rows on one GPU type only. `turn` changes which type."""

    def split(rows, turn=0):
        points = [row.point for row in rows]
        groups, gpus = sorted(set(map(key, points))), values(points, "gpu")
        seen_on = {
            group: gpus[(at // folds - at % folds + turn) % len(gpus)] for at, group in enumerate(groups)
        }
        hidden = [point for point in points if point.gpu != seen_on[key(point)]]
        return [[p for p in hidden if groups.index(key(p)) % folds == fold] for fold in range(folds)]

    return split


def three_gpus(rows):
    return [[row.point for row in rows if row.point.gpus == 3]]


def first_word(point):
    return re.match("[a-z]+", point.workload)[0]


def family(point):
    first, _, rest = point.workload.partition("_")
    return zlib.crc32(re.match("[a-z]+", rest if first in PUBLISHERS else first)[0].encode()) % 5


USED = {
    "torchvision one card": lambda point: point.gpus == 1 and point.precision != "fp64",
    "milabench MI325": lambda point: point.gpu == "MI325",
    "milabench": lambda point: point.gpu != "MI325" and point.loader_workers >= 8,
    "timm": lambda point: point.options["torch"] == "1.12" and point.gflops_per_sample,
}
SPLITS = [
    ("zeus", "all but 23% of the grid", sparse),
    ("zeus", "batch sizes", inner("batch_per_gpu")),
    ("zeus", "power limits", inner("power_limit_w")),
    ("zeus", "a GPU type seen in one run", seen_once),
    ("perseus", "power limits", inner("power_limit_w")),
    ("milabench", "batch sizes", inner("batch_per_gpu")),
    ("milabench", "the largest batch", largest),
    ("milabench MI325", "batch sizes", inner("batch_per_gpu")),
    ("milabench MI325", "the largest batch", largest),
    ("torchvision", "three GPUs", three_gpus),
    ("torchvision one card", "all GPU types but one", one_type(first_word, 4)),
    ("zeus", "all GPU types but one", one_type(lambda point: point.workload, 5)),
    ("milabench", "all GPU types but one", one_type(lambda point: point.workload, 4)),
    ("llm_foundry", "a model size", each(lambda point: point.workload)),
    ("timm", "an architecture family", each(family)),
]


def score(rows, folds, intervals):
    catalog, pairs = Catalog(), []
    for fold in filter(None, folds):
        out = set(map(id, fold))
        kept = [row for row in rows if id(row.point) not in out]
        model = StepModel(fit_step_model(kept, catalog, calibrated=intervals), catalog)
        pairs += [(row, model.estimate(row.point)) for row in rows if id(row.point) in out]
    ratios = {"time": [found.step_time_s.value / row.step_time_s for row, found in pairs]}
    if rows[0].power_w:
        powers = (found.power_w.value / row.power_w for row, found in pairs)
        ratios["energy"] = [time * power for time, power in zip(ratios["time"], powers, strict=True)]
    if rows[0].gpu_memory_mib:
        ratios["memory"] = [found.gpu_memory_mib.value / row.gpu_memory_mib for row, found in pairs]
    cells = [f"{name} {fmean(abs(ratio - 1) for ratio in found):.2%}" for name, found in ratios.items()]
    covered = fmean(
        found.step_time_s.low <= row.step_time_s <= found.step_time_s.high for row, found in pairs
    )
    if intervals:
        cells.append(f"interval covers {covered:.0%}")
    return ", ".join([f"{len(pairs)} rows", *cells])


def main(arguments):
    folder, *words = (argument for argument in arguments if argument != "--intervals")
    for table, held_out, folds in SPLITS:
        label = f"{table}, {held_out}"
        if not words or any(word in label for word in words):
            rows = read_measurements(Path(folder, f"{table.split()[0]}.csv"))[0]
            rows = [row for row in rows if USED.get(table, bool)(row.point)]
            print(f"{label:44} {score(rows, folds(rows), '--intervals' in arguments)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

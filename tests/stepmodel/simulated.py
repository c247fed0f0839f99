"""An invented cluster whose true step times are known. Its formulas are not the model's own."""

import math
import random
from dataclasses import replace

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.csvfiles import write_table
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_table import table_row

CATALOG = Catalog()
GPUS = {"V100": (1.0, 300), "A40": (1.5, 300), "A100-SXM4-40GB": (2.6, 400)}  # speed, default limit
WORKLOADS = {"alpha": (0.002, 0.02), "beta": (0.0005, 0.03), "gamma": (0.008, 0.015)}  # a sample, the host
BATCHES = (8, 16, 32, 64, 128, 256)


def truth(point):
    speed, default_w = GPUS[point.gpu]
    per_sample_s, host_s = WORKLOADS[point.workload]
    limit_w, gpus = point.power_limit_w or default_w, point.gpus or 1
    work_s = per_sample_s * point.batch_per_gpu / speed / (2 if point.precision == "fp16" else 1)
    slowed_s = work_s * (1 + 2 * (1 - limit_w / default_w) ** 3)
    step_s = (point.grad_accum or 1) * math.hypot(host_s, slowed_s) + 0.02 * math.log2(gpus)
    power_w = gpus * min(0.97 * limit_w, 60 + 0.75 * default_w * work_s / math.hypot(host_s, work_s))
    return Measurement(point, step_s, 12.0, power_w, 80.0, 900 + per_sample_s * 8000 * point.batch_per_gpu)


def noisy(rows, spread=0.015, seed=0):
    chance = random.Random(seed)
    return [replace(row, step_time_s=row.step_time_s * chance.lognormvariate(0, spread)) for row in rows]


def grid(workloads=WORKLOADS, gpus=GPUS, batches=BATCHES, shares=(1, 0.7, 0.4), **settings):
    return [
        Point(workload, gpu, batch, power_limit_w=GPUS[gpu][1] * share, **settings)
        for workload in workloads
        for gpu in gpus
        for batch in batches
        for share in shares
    ]


def measure(points, seed=0):
    return noisy(map(truth, points), seed=seed)


def sized(number, batch=32, gpu="V100"):
    """One of a range of architectures, whose time follows from its facts."""
    gflops, activations, params = 2 * 1.35**number, 6 * 1.25**number * (1 + number % 3), 10 * 1.3**number
    facts = {"params_m": params, "gflops_per_sample": gflops, "activations_m": activations}
    step_s = 0.008 + params * 4e-5 + batch * (gflops * 1.5e-4 + activations * 1e-4)
    return Measurement(Point(f"net{number}", gpu, batch, **facts), step_s)


def fitted(rows, curves=(), calibrated=False):
    return StepModel(fit_step_model(rows, CATALOG, curves, calibrated=calibrated), CATALOG)


def time_error(model, rows):
    return sum(abs(model.estimate(r.point).step_time_s.value / r.step_time_s - 1) for r in rows) / len(rows)


def width(interval):
    return interval.high / interval.low


def as_csv(rows):
    results = ("step_time_s", "startup_s", "power_w", "cpu_power_w", "gpu_memory_mib")
    cells = [table_row(row.point) | {name: getattr(row, name) for name in results} for row in rows]
    columns = list({name: None for row in cells for name in row})
    return write_table(columns, ([row.get(name) for name in columns] for row in cells))

"""How far the datasheet source is from real measurements, and how often its 90% interval holds.

usage: python benchmarks/datasheet.py [--fit] [NAME=MODEL...] TABLE.csv...

A row counts if its GPU has a datasheet and its FLOPs are in the row or the catalog. NAME=MODEL says
which model of the catalog a table means by NAME. With --fit each table is also predicted with constants
fitted to the other tables alone, and the fit to all of them is printed.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from slurm_predict.catalog.entries import ModelFacts
from slurm_predict.catalog.lookup import Catalog
from slurm_predict.predict.sources import from_datasheet
from slurm_predict.stepmodel.measurement_table import read_measurements

CATALOG = Catalog()
variants = cache(CATALOG.gpu_variants)


def cases(path, names):
    for row in read_measurements(path)[0]:
        point = row.point
        name = names.get(point.workload, point.workload)
        model = CATALOG.model(name, seq_len=point.seq_len, input_size=point.input_size)
        if model is None and point.params_m:
            model = ModelFacts(point.params_m, point.gflops_per_sample, point.activations_m)
        if model and model.gflops_per_sample and variants(point.gpu):
            yield model, row


def predict(model, point, constants):
    load = from_datasheet.Load(
        point.batch_per_gpu, point.grad_accum or 1, point.gpus or 1, 1, point.power_limit_w
    )
    precisions = [point.precision] if point.precision else from_datasheet.USUAL_PRECISIONS
    cards = variants(point.gpu)
    return from_datasheet.spanning(
        [from_datasheet.step(model, c, p, load, constants) for c in cards for p in precisions]
    )


def fit(tables):
    """Every table weighs the same, however many rows it has."""
    samples = [table[:: len(table) // 150 + 1] for table in tables]

    def errors(logs):
        constants = from_datasheet.Constants(*np.exp(logs))
        return [
            np.log(predict(model, row.point, constants).step_time_s.value / row.step_time_s)
            / len(rows) ** 0.5
            for rows in samples
            for model, row in rows
        ]

    return from_datasheet.Constants(
        *np.exp(least_squares(errors, np.log(from_datasheet.FITTED)).x).round(3).tolist()
    )


def report(label, table, constants):
    pairs = {"time": [], "energy": [], "memory": []}
    for model, row in table:
        answer = predict(model, row.point, constants)
        pairs["time"].append((answer.step_time_s, row.step_time_s))
        if row.power_w:
            pairs["energy"].append((answer.step_time_s * answer.power_w, row.step_time_s * row.power_w))
        if row.gpu_memory_mib:
            pairs["memory"].append((answer.gpu_memory_mib, row.gpu_memory_mib))
    for quantity, found in pairs.items():
        if found:
            error = np.median([abs(said.value / real - 1) for said, real in found])
            covered = np.mean([said.low <= real <= said.high for said, real in found])
            print(
                f"{label:22} {quantity:7} {len(found):5} rows, median off {error:.0%}, covered {covered:.0%}"
            )


def main(args):
    names = dict(word.split("=") for word in args if "=" in word)
    paths = [Path(word) for word in args if "=" not in word and word != "--fit"]
    tables = {path.stem: found for path in paths if (found := list(cases(path, names)))}
    for label, table in tables.items():
        report(label, table, from_datasheet.FITTED)
    if "--fit" in args:
        for label, table in tables.items():
            report(
                f"{label}, held out", table, fit([other for other in tables.values() if other is not table])
            )
        print(fit(tables.values()))


if __name__ == "__main__":
    main(sys.argv[1:])

"""What the curves and the trees are told about a case."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

from slurm_predict.stepmodel.cases import AMOUNTS, FACTS, Case, labels, offset, series_of
from slurm_predict.stepmodel.curves import Curve, Values
from slurm_predict.stepmodel.measurement import NO_GPU

Feature = tuple[str, str, float]  # its kind, its name, and how much of it the case has
Effects = Mapping[str, Mapping[str, float]]  # by feature name, then by parameter

# Device time against fp32, until measurements say better.
_PRECISION = {"fp64": 3.0, "tf32": 0.7, "fp16": 0.55, "bf16": 0.55, "fp8": 0.45}
_OWN_KIND = ("dataset", "precision", "node_type", "storage")
_SLOPES = (*AMOUNTS, "gpus", "params_m")


def label_feature(name: str, value: str) -> str:
    if name == "precision" and value == "bf16":  # the two half precisions are equally fast
        value = "fp16"
    return f"{name}={value}"


def features(case: Case, middle: Mapping[str, float]) -> tuple[list[Feature], list[Feature]]:
    """The case's features whose effects the whole site shares, then those that belong to its workload."""
    shared: list[Feature] = [("gpu", f"gpu={case['gpu']}", 1.0)]
    for name, value in labels(case).items():
        shared.append((name if name in _OWN_KIND else "option", label_feature(name, value), 1.0))
    shared += [(f"{name} slope", name, away) for name in _SLOPES if (away := offset(case, name, middle))]
    own = [("series", f"of {series_of(case)}", 1.0)]
    own += [(f"workload {kind}", name, amount) for kind, name, amount in shared]
    if "precision" in case:
        shared.append(("precision", f"{case['gpu']} {label_feature('precision', case['precision'])}", 1.0))
    return [("site", "", 1.0), *shared], [("workload", "", 1.0), *own]


def parameters(curve: Curve, *sources: tuple[Iterable[Feature], Effects]) -> dict[str, float]:
    values = dict(curve.start)
    for found, effects in sources:
        for _, name, amount in found:
            for parameter, effect in effects.get(name, {}).items():
                values[parameter] += effect * amount
    return values


def inputs(case: Case, middle: Mapping[str, float], layers: Mapping[str, Any]) -> dict[str, float]:
    """A curve's inputs, with sizes relative to the workload's `middle`. `layers` is keyed by `layer_key`."""
    batch = math.exp(offset(case, "batch", middle))
    shape = batch
    if layers and (curve := layers.get(layer_key(case))):
        shape = math.exp(_along(curve, math.log(case["batch"])) - _along(curve, middle["batch"]))
    values = {
        **{name: float(case[name]) for name in ("cap", "gpus", "grad_accum")},
        "nodes": float(min(case["nodes"], case["gpus"])),
        "batch": batch,
        "shape": shape,
        "tokens": math.exp(offset(case, "seq_len", middle)),
        "pixels": math.exp(2 * offset(case, "input_size", middle)),
        "precision": 1.0 if case["gpu"] == NO_GPU else _PRECISION.get(case.get("precision", ""), 1.0),
    }
    if "gflops_per_sample" in case:
        gflops = case["gflops_per_sample"]
        # Over CNNs and transformers, activations grow about as FLOPs to the power 0.7.
        activations = case.get("activations_m", 2.5 * gflops**0.7)
        values |= {"gflops": gflops * case["batch"], "activations": activations * case["batch"]}
        values["params"] = case["params_m"]
    return values


def layer_key(case: Case) -> str:
    """A key made of the settings that decide how long a workload's layers take."""
    names = ["gpu", "precision", "seq_len", "input_size"]
    if case["gpu"] == NO_GPU:
        names += ["node_type", "cpus"]
    return " ".join(str(case.get(name, "-")) for name in names)


def _along(curve: list[list[float]], at: float) -> float:
    """Interpolate between log-log points. Beyond their ends, time grows in proportion to the batch size."""
    if at <= curve[0][0]:
        return curve[0][1] + at - curve[0][0]
    for (x0, y0), (x1, y1) in pairwise(curve):
        if at <= x1:
            return y0 + (y1 - y0) * (at - x0) / (x1 - x0)
    return curve[-1][1] + at - curve[-1][0]


def tree_inputs(case: Case, x: Values) -> dict[str, float]:
    """The trees' inputs by name; an absent one is a missing value. `x` has the curve's inputs and strain."""
    values = {name: float(case[name]) for name in ("batch", "cap", *AMOUNTS, *FACTS) if name in case}
    values |= {name: x[name] for name in ("busy", "slowed")}
    values |= {f"{name}={value}": 1.0 for name, value in {"gpu": case["gpu"], **labels(case)}.items()}
    if "gflops" in x:
        gflops, activations, params = x["gflops"], x["activations"], x["params"]
        values |= {
            "gpus": x["gpus"],
            "step gflops": gflops,
            "step activations": activations,
            "intensity": gflops / activations,
            "reuse": case["gflops_per_sample"] / params,
            "activations per parameter": activations / case["batch"] / params,
        }
        if positions := case.get("seq_len") or case.get("input_size", 0) ** 2:
            values["activations per position"] = activations / case["batch"] / positions
            values["reuse per position"] = values["reuse"] / positions
    return values

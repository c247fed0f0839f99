"""What the curves and the trees are told about a case."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from slurm_predict.model.cases import AMOUNTS, FACTS, Case, labels, offset, series_of
from slurm_predict.model.curves import Curve, Values
from slurm_predict.records.measurement import NO_GPU

Feature = tuple[str, str, float]  # its kind, its name, and how much of it the case has
Effects = Mapping[str, Mapping[str, float]]  # by feature name, then by parameter

# Device time against fp32, until measurements say better.
_PRECISION = {"fp64": 3.0, "tf32": 0.7, "fp16": 0.55, "bf16": 0.55, "fp8": 0.45}
_OWN_KIND = ("dataset", "precision", "node_type", "storage")
_SLOPES = (*AMOUNTS, "gpus", "params_m")


def label_feature(name: str, value: str) -> str:
    return f"{name}={'fp16' if (name, value) == ('precision', 'bf16') else value}"


def features(case: Case, middle: Mapping[str, float]) -> tuple[list[Feature], list[Feature]]:
    """Those whose effects the whole site shares, and those that belong to the case's workload."""
    shared: list[Feature] = [("gpu", f"gpu={case['gpu']}", 1.0)]
    for name, value in labels(case).items():
        shared.append((name if name in _OWN_KIND else "option", label_feature(name, value), 1.0))
    shared += [(f"{name} slope", name, away) for name in _SLOPES if (away := offset(case, name, middle))]
    own = [(f"workload {kind}", name, amount) for kind, name, amount in shared]
    if "precision" in case:
        shared.append(("precision", f"{case['gpu']} {label_feature('precision', case['precision'])}", 1.0))
    return [("site", "", 1.0), *shared], [
        ("workload", "", 1.0),
        ("series", f"of {series_of(case)}", 1.0),
        *own,
    ]


def parameters(curve: Curve, *sources: tuple[Iterable[Feature], Effects]) -> dict[str, float]:
    values = dict(curve.start)
    for found, effects in sources:
        for _, name, amount in found:
            for parameter, effect in effects.get(name, {}).items():
                values[parameter] += effect * amount
    return values


def inputs(case: Case, middle: Mapping[str, float], layers: Mapping[str, Any]) -> dict[str, float]:
    """Sizes are relative to the workload's `middle`. `layers` holds layer curves, by series."""
    batch = math.exp(offset(case, "batch", middle))
    shape, curve = batch, layers.get(layer_key(case)) if layers else None
    if curve:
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
    """What decides the layers' own time."""
    names = ("gpu", "precision", "seq_len", "input_size", *(("node_type", "cpus") * (case["gpu"] == NO_GPU)))
    return " ".join(str(case.get(name, "-")) for name in names)


def _along(curve: list[list[float]], at: float) -> float:
    """On a line through log-log points, and in proportion to batch size beyond its ends."""
    if at <= curve[0][0]:
        return curve[0][1] + at - curve[0][0]
    for (x0, y0), (x1, y1) in zip(curve, curve[1:], strict=False):  # noqa: RUF007
        if at <= x1:
            return y0 + (y1 - y0) * (at - x0) / (x1 - x0)
    return curve[-1][1] + at - curve[-1][0]


def tree_inputs(case: Case, x: Values) -> dict[str, float]:
    """What is absent is a missing value. `x` holds the curve's inputs and its strain."""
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

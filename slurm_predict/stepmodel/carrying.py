"""How step time and power change from one GPU type to another, given a fingerprint taken on the first."""

import math
from collections.abc import Mapping
from typing import Any

from slurm_predict.catalog.entries import GpuFacts
from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.stepmodel.cases import Case
from slurm_predict.stepmodel.curves import BLEND, RATIOS
from slurm_predict.stepmodel.features import Feature, label_feature, parameters
from slurm_predict.stepmodel.log_estimates import LogEstimate
from slurm_predict.stepmodel.trees import checked, tree_sum

# A card without a datasheet starts as this one, and the sweep may move it far from there.
UNLISTED = GpuFacts(memory_gb=40, bandwidth_gb_s=1500, fp32=20, tf32=150, fp16=300, bf16=300)
LAUNCH_S = 0.03  # a pass this short is as likely to wait for the host as not
PRIOR_ERROR = {"step_time_s": 0.4, "power_w": 0.3}  # of the logarithm, by the datasheets alone
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4}  # the size of an activation; the other precisions take 2


def _tflops(card: GpuFacts, precision: str) -> float:
    """PyTorch runs fp32 convolutions in TF32 but not matrix products, so fp32 gets a rate between them."""
    if precision == "fp32":
        return math.sqrt(card.fp32 * (card.tf32 or card.fp32))
    return card.tflops(precision) or card.fp32


def describe(
    seen: Case, gpu: str, found: Fingerprint, growth: float | None, catalog: Catalog
) -> tuple[list[Feature], dict[str, float], dict[str, float]]:
    """The features, the curves' inputs and the trees' inputs for moving the case `seen` to `gpu`.

    `growth` is the power of the batch size with which step time grows there, if several were measured.
    """
    precision = found.precision or seen.get("precision") or "fp32"
    old, new = (catalog.gpu(name) or UNLISTED for name in (seen["gpu"], gpu))
    features: list[Feature] = [("site", "", 1.0)]
    for name, card, sign in ((seen["gpu"], old, -1.0), (gpu, new, 1.0)):
        features.append(("unlisted gpu" if card is UNLISTED else "gpu", name, sign))
        features.append(("precision", f"{name} {label_feature('precision', precision)}", sign))
    # Uncounted work is taken to be that of a usual network, of which only the proportions are used.
    gflops = found.gflops_per_step or 1.0
    activations_m = found.activations_m_per_step or gflops / 4
    step_s = found.step_s or 2 * LAUNCH_S * seen["grad_accum"]
    x = {
        "cap": 1.0,
        # These are shares of the step, at 60% of the peak rate and with 30 trips of each activation.
        "arithmetic": gflops / (600 * _tflops(old, precision)) / step_s,
        "traffic": activations_m * _BYTES.get(precision, 2) * 0.03 / old.bandwidth_gb_s / step_s,
        "counted": float(bool(found.gflops_per_step and found.step_s and old is not UNLISTED)),
        "rate": _tflops(old, precision) / _tflops(new, precision),
        "bandwidth": old.bandwidth_gb_s / new.bandwidth_gb_s,
        "limit": new.power_w / old.power_w if new.power_w and old.power_w else 1.0,
    }
    draw = found.power_w / old.power_w if found.power_w and old.power_w else None
    x |= _signs_of_work(found, step_s / seen["grad_accum"], growth, draw)
    known = {**vars(found), "precision": None, "draw": draw}
    known |= {name: x[name] for name in ("rate", "bandwidth", "limit", "bound")}
    if x["counted"]:
        known |= {name: x[name] for name in ("arithmetic", "traffic")}
    return features, x, {name: value for name, value in known.items() if value is not None}


def _signs_of_work(
    found: Fingerprint, pass_s: float, growth: float | None, draw: float | None
) -> dict[str, float]:
    """How far the device sets the pace, from 0 to 1: `bound` has this `weight`, and `most` scales it down."""
    signs = [(1 / (1 + (LAUNCH_S / pass_s) ** 2), 1)]
    if growth is not None:
        signs.append((min(max(growth, 0), 1), 3))
    most = max(1 - (found.data_wait_share or 0), 0) ** BLEND
    busy = found.utilisation if found.host_share is None else 1 - found.host_share
    if busy is not None:  # a measured share outweighs all the rest, and includes the wait for data
        signs, most = [*signs, (min(max(busy, 0) ** BLEND, most), 30)], 1.0
    elif draw is not None:  # a card that draws a quarter of its limit is nearly idle
        most = min(most, 1 / (1 + math.exp(15 * (0.35 - draw))))
    total = sum(weight for _, weight in signs)
    return {"bound": sum(value * weight for value, weight in signs) / total, "weight": total, "most": most}


def carry(
    fitted: Mapping[str, Any],
    seen: Case,
    gpu: str,
    found: Fingerprint,
    growth: float | None,
    catalog: Catalog,
) -> dict[str, LogEstimate]:
    """The logarithm of each quantity's ratio. `fitted` is what a sweep taught, and may be empty."""
    features, x, known = describe(seen, gpu, found, growth, catalog)
    ratios = {}
    for quantity, curve in RATIOS.items():
        own = fitted.get(quantity, {})
        value = math.log(curve.formula(parameters(curve, (features, own.get("effects", {}))), x))
        # Trees that never saw an input missing would send this fingerprint down an arbitrary branch.
        if own.get("forest") and known.keys() >= set(own["needs"]):
            value += tree_sum(checked(own["forest"]), known)
        # The sweep's own error counts for as many workloads as ran on both cards, and the prior for one.
        count = min(own.get("workloads", {}).get(name, 0) for name in (seen["gpu"], gpu))
        variance = (count * own.get("variance", 0) + PRIOR_ERROR[quantity] ** 2) / (count + 1)
        if found.step_s is None:  # with no fingerprint, the step may not depend on the GPU at all
            variance += (value / 2) ** 2
        ratios[quantity] = LogEstimate(value, {"carried": variance})
    return ratios

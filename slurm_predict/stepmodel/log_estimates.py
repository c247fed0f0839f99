"""A workload's quantities as logarithms, each with the doubts that say how far it may be off.

A swept workload is answered from its curve and the nearby rows' deviations from that. An unswept one is
answered from its FLOPs, activations and parameters. Each way in which a case is unlike the rows is a doubt,
and adds to the variance.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple

from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel import covariance
from slurm_predict.stepmodel.cases import NUMBERS, Case, labels, position, series_of
from slurm_predict.stepmodel.curves import QUANTITIES, STEP_TIME, TIME_FROM_FACTS, strain
from slurm_predict.stepmodel.features import features, inputs, parameters, tree_inputs
from slurm_predict.stepmodel.measurement import NO_GPU
from slurm_predict.stepmodel.trees import checked, tree_sum

Doubts = dict[str, float]
Levels = dict[str, list[float]]  # sorted positions, by axis

TAIL = 4  # degrees of freedom of the Student distribution that errors are taken to follow
REACH = 2.13  # its 90% interval, in units of its scale
MOST_WIDTH = 3.0
# These vary little between workloads, so one that has no rows for them borrows from the others.
BORROWED = ("power_w", "startup_s", "cpu_power_w")
FEWEST_WORKLOADS = 2  # a single workload cannot tell a GPU type's speed from its own efficiency


def prior(doubt: str) -> float:
    """The variance of the logarithm that one unit of a doubt adds, before calibration."""
    variances: dict[str, float] = shipped_table("step_priors.toml")["doubts"]
    return variances.get(doubt) or variances[doubt.rpartition(" ")[2]]


def width(doubts: Mapping[str, float], calibration: Mapping[str, Any], rows: int) -> float:
    """Half the 90% interval of the logarithm. With few `rows`, the calibration itself is in doubt."""
    weights = calibration.get("weights", {})
    variance = 0.0
    for doubt, amount in doubts.items():
        # Models of version 1.0 have one floor for all GPU types, under the name of its kind.
        variance += amount * (weights.get(doubt) or weights.get(doubt.rpartition(" ")[2]) or prior(doubt))
    reach: float = calibration.get("reach", REACH)
    return min(reach * math.sqrt(variance + 0.2 / rows**2), MOST_WIDTH)


def axis_doubts(axis: str, at: float, own: Sequence[float], anywhere: Sequence[float]) -> dict[str, float]:
    """The doubts about position `at` on an axis, by how far it lies from the measured positions.

    `own` are the sorted positions measured in the case's series, and `anywhere` those in its workload.
    """
    if own[0] <= at <= own[-1]:
        above = bisect_left(own, at)
        if own[above] == at:
            return {}
        left, right = own[above - 1], own[above]
        return {f"{axis} between": (right - at) * (at - left) / (right - left)}
    outside = max(own[0] - at, at - own[-1])
    beyond = max(anywhere[0] - at, at - anywhere[-1], 0)
    kind = "beyond" if len(anywhere) > 1 else "unswept"
    return {f"{axis} borrowed": outside - beyond, f"{axis} {kind}": beyond * (1 + beyond) / 2}


class LogEstimate(NamedTuple):
    """The logarithm of a predicted quantity, and the doubts from which its interval is made."""

    log_value: float
    doubts: dict[str, float]


def stand_in(
    site: Mapping[str, Any], quantity: str, case: Case, x: Mapping[str, float]
) -> LogEstimate | None:
    """Estimate a quantity that this workload has no rows for from the other workloads on the same GPU."""
    fitted, curve = site["quantities"].get(quantity), QUANTITIES[quantity]
    if quantity not in BORROWED or not fitted or case["gpu"] not in fitted["gpus"]:
        return None
    p = parameters(curve, (features(case, {})[0], fitted["effects"]))
    return LogEstimate(math.log(curve.formula(p, x)), {"unmeasured": 1.0})


class SweptWorkload:
    """`site` holds the effects that workloads share, and `own` this workload's effects and rows."""

    def __init__(self, site: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        self.site, self.own = site, own
        self.contexts: list[Case] = own["contexts"]
        self.understood = {*site["quantities"]["step_time_s"]["effects"], *own["effects"]["step_time_s"]}
        self._series = [series_of(context) for context in self.contexts]
        self._levels: dict[str, dict[str, Levels]] = {}

    @cached_property
    def _places(self) -> list[list[float]]:
        return [covariance.place(context, self.own["middle"]) for context in self.contexts]

    def on_curve(self, case: Case) -> float:
        """The step time by the curve alone."""
        shared, private = features(case, self.own["middle"])
        site, own = self.site["quantities"]["step_time_s"]["effects"], self.own["effects"]["step_time_s"]
        x = inputs(case, self.own["middle"], self.own["layers"])
        return float(STEP_TIME.formula(parameters(STEP_TIME, (shared, site), (private, own)), x))

    def answers(self, case: Case, like: int) -> dict[str, LogEstimate]:
        """Predict each quantity. `like` is the index of the measured context that is most like the case."""
        shared, private = features(case, self.own["middle"])
        x = inputs(case, self.own["middle"], self.own["layers"])
        answers: dict[str, LogEstimate] = {}
        block = self._block(case, like)
        for quantity, curve in QUANTITIES.items():
            fitted = self.site["quantities"].get(quantity)
            if quantity not in self.own["effects"]:
                if borrowed := stand_in(self.site, quantity, case, x):
                    answers[quantity] = borrowed
                continue
            if quantity == "power_w" and case["gpu"] not in fitted["gpus"]:
                continue
            p = parameters(curve, (shared, fitted["effects"]), (private, self.own["effects"][quantity]))
            if curve is STEP_TIME:
                x |= strain(curve, p, x)
                likeness = self._likeness(case, x, block)
            value = math.log(curve.formula(p, x))
            if "forest" in fitted:  # only models of version 1.0 have these trees
                value += tree_sum(fitted["forest"], tree_inputs(case, x))
            doubts = self._doubts(quantity, case, like, x)
            if deviations := block["deviations"].get(quantity):
                for at, (variance, part) in enumerate(zip(deviations["variances"], likeness, strict=True)):
                    weights = deviations["jumps" if at == covariance.JUMPS else "weights"]
                    value += variance * sum(map(mul, weights, part))
                doubts |= _local_doubts(deviations["errors"], likeness)
            answers[quantity] = LogEstimate(value, doubts)
        return answers

    def growth(self, case: Case) -> float | None:
        """The power of the batch size with which step time grows here, if this GPU type ran several."""
        batches: set[int] = set()
        for block in self.own["blocks"]:
            rows = zip(block["context"], block["batch"], strict=True)
            batches.update(batch for at, batch in rows if self.contexts[at]["gpu"] == case["gpu"])
        if len(batches) < 2:
            return None
        larger, smaller = case | {"batch": 2**0.5 * case["batch"]}, case | {"batch": case["batch"] / 2**0.5}
        return math.log2(self.on_curve(larger) / self.on_curve(smaller))

    def _block(self, case: Case, like: int) -> Mapping[str, Any]:
        """A large workload's rows are interpolated in blocks. This is the one with the nearest row."""
        blocks: list[Mapping[str, Any]] = self.own["blocks"]
        if len(blocks) == 1:
            return blocks[0]

        def distance(block: Mapping[str, Any]) -> float:
            batches = (b for c, b in zip(block["context"], block["batch"], strict=True) if c == like)
            return min((abs(math.log(batch / case["batch"])) for batch in batches), default=math.inf)

        return min(blocks, key=distance)

    def _likeness(
        self, case: Case, x: Mapping[str, float], block: Mapping[str, Any]
    ) -> list[tuple[float, ...]]:
        """For each part of the kernel, its value for each row."""
        here, series = covariance.place(case, self.own["middle"]), series_of(case)
        contexts = {}
        for at in set(block["context"]):
            same_gpu, same_series = self.contexts[at]["gpu"] == case["gpu"], self._series[at] == series
            contexts[at] = (math.dist(here, self._places[at]), same_gpu, same_series)
        batches = {batch: abs(math.log(batch / case["batch"])) for batch in set(block["batch"])}
        caps = {cap: abs(math.log(cap / case["cap"])) for cap in set(block["cap"])}
        rows = zip(block["context"], block["batch"], block["cap"], block["slowed"], strict=True)
        by_row = [
            covariance.parts(batches[b], caps[cap], s * x["slowed"], *contexts[c]) for c, b, cap, s in rows
        ]
        return list(zip(*by_row, strict=True))

    def _measured(self, quantity: str) -> dict[str, Levels]:
        """For each series and axis, the positions at which this quantity was measured."""
        if quantity not in self._levels:
            seen = set()
            for block in self.own["blocks"]:
                errors = block["deviations"].get(quantity, {}).get("errors", ())
                for axis in ("batch", "cap"):
                    rows = zip(block["context"], block[axis], errors, strict=False)
                    seen |= {(at, axis, value) for at, value, error in rows if error is not None}
            for at in {at for at, _, _ in seen}:
                seen |= {(at, axis, value) for axis, value in self.contexts[at].items() if axis in NUMBERS}
            levels: dict[str, Levels] = {}
            for series, axis, value in sorted({(self._series[at], axis, value) for at, axis, value in seen}):
                levels.setdefault(series, {}).setdefault(axis, []).append(position(axis, value))
            self._levels[quantity] = levels
        return self._levels[quantity]

    def _doubts(self, quantity: str, case: Case, like: int, x: Mapping[str, float]) -> dict[str, float]:
        doubts, measured = {f"{case['gpu']} floor": 1.0}, self._measured(quantity)
        own = measured.get(self._series[like])
        if not own:
            own, doubts["unmeasured"] = next(iter(measured.values())), 1.0
        pairs = zip(self._series, self.contexts, strict=True)
        same_data = {series for series, context in pairs if context.get("dataset") == case.get("dataset")}
        kin = [measured[series] for series in same_data if series in measured]
        for axis in own.keys() & case.keys():
            # Only a series that varies along the axis can lend its shape.
            lent = [at for levels in kin if len(levels.get(axis, ())) > 1 for at in levels[axis]]
            found = axis_doubts(axis, position(axis, case[axis]), own[axis], sorted({*own[axis], *lent}))
            if axis == "cap":  # a limit that the step does not reach changes little
                found = {name: amount * (0.1 + x["busy"]) for name, amount in found.items()}
            if axis == "grad_accum":  # the device's work repeats with each pass; the rest may or may not
                found = {name: amount * (0.5 + 10 * (1 - x["busy"]) ** 2) for name, amount in found.items()}
            if case["gpu"] == NO_GPU and axis in ("cpus", "cpu_freq_mhz"):
                found[f"{axis} decisive"] = found.pop(f"{axis} unswept", 0)
            doubts |= found
        context = self.contexts[like]
        if context["gpu"] != case["gpu"]:
            doubts["other gpu"] = 1.0
        elif labels(context) != labels(case):
            doubts["other series"] = 1.0
        return doubts


def _local_doubts(errors: Sequence[float | None], likeness: Sequence[Sequence[float]]) -> dict[str, float]:
    """How badly the rows around the case predict each other, and how far the nearest is."""
    weighted_errors = total_weight = nearest = 0.0
    nearness = (likeness[at] for at in covariance.NEARNESS)
    for error, anywhere, series, close in zip(errors, *nearness, strict=True):
        if error is not None:
            weight = 0.02 * anywhere + series * (0.2 + close) + 1e-9
            weighted_errors += weight * error
            total_weight += weight
            nearest = max(nearest, series * close)
    return {"noise": (weighted_errors / total_weight) ** 2, "away": 1 - nearest}


def traits(x: Mapping[str, float], batch: float) -> list[float]:
    """A workload's coordinates by size and work. The distance between two says how unlike they are."""
    logs = (x["params"], x["gflops"] / batch, x["gflops"] / x["activations"], x["gflops"])
    return [round(math.log(value) * weight, 1) for value, weight in zip(logs, (1, 0.5, 1, 0.5), strict=True)]


class UnsweptWorkloads:
    def __init__(self, site: Mapping[str, Any], general: Mapping[str, Any]) -> None:
        self.site, self.general = site, general
        self.contexts: list[Case] = general["contexts"]
        self.understood = general["effects"]
        if "forest" in general:
            checked(general["forest"])

    def on_curve(self, case: Case) -> float:
        """The step time by the curve alone."""
        return float(TIME_FROM_FACTS.formula(*self._arguments(case)))

    def _arguments(self, case: Case) -> tuple[dict[str, float], dict[str, float]]:
        middle, effects = self.general["middle"], self.general["effects"]
        return parameters(TIME_FROM_FACTS, (features(case, middle)[0], effects)), inputs(case, middle, {})

    def answers(self, case: Case, like: int) -> dict[str, LogEstimate]:
        general, measured = self.general, self.general["gpus"][case["gpu"]]
        p, x = self._arguments(case)
        x |= strain(TIME_FROM_FACTS, p, x)
        value = math.log(TIME_FROM_FACTS.formula(p, x))
        if "forest" in general:
            value += tree_sum(general["forest"], tree_inputs(case, x))
        here = traits(x, case["batch"])
        doubts = {
            f"{case['gpu']} new": 1.0,
            "few workloads": 1 / measured["workloads"] ** 2,
            "unlike": min(math.dist(here, other) for other in measured["traits"]) ** 2,
        }
        for axis, levels in measured["levels"].items():
            found = axis_doubts(axis, position(axis, case[axis]), levels, levels)
            doubts |= {name: amount for name, amount in found.items() if not name.endswith("between")}
        answers = {"step_time_s": LogEstimate(value, doubts)}
        for quantity in BORROWED:
            if borrowed := stand_in(self.site, quantity, case, x | {"batch": 1.0}):
                answers[quantity] = borrowed
        return answers

"""Answers for a workload that was measured: curve, trees, and the nearby rows' deviations from them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple

from slurm_predict.model import kernel
from slurm_predict.model.cases import AXES, Case, labels, position, series_of
from slurm_predict.model.curves import QUANTITIES, STEP_TIME, strain
from slurm_predict.model.features import features, inputs, parameters, tree_inputs
from slurm_predict.model.spread import axis_doubts
from slurm_predict.model.trees import tree_sum
from slurm_predict.records.measurement import NO_GPU

# These differ less between workloads than their absence would cost, so other workloads may stand in.
BORROWED = ("power_w", "startup_s", "cpu_power_w")


class Answer(NamedTuple):
    log_value: float
    doubts: dict[str, float]


def stand_in(site: Mapping[str, Any], quantity: str, case: Case, x: Mapping[str, float]) -> Answer | None:
    """A quantity that this workload has no rows for, from the other workloads on the same GPU."""
    fitted, curve = site["quantities"].get(quantity), QUANTITIES[quantity]
    if quantity not in BORROWED or not fitted or case["gpu"] not in fitted["gpus"]:
        return None
    p = parameters(curve, (features(case, {})[0], fitted["effects"]))
    return Answer(math.log(curve.formula(p, x)), {"unmeasured": 1.0})


class SweptWorkload:
    """`site` holds the effects that workloads share, and `own` this workload's effects and rows."""

    def __init__(self, site: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        self.site, self.own = site, own
        self.contexts: list[Case] = own["contexts"]
        self.understood = {*site["quantities"]["step_time_s"]["effects"], *own["effects"]["step_time_s"]}
        self._series = [series_of(context) for context in self.contexts]
        self._levels: dict[tuple[str, str | None], dict[str, list[float]]] = {}

    @cached_property
    def _places(self) -> list[list[float]]:
        return [kernel.place(context, self.own["middle"]) for context in self.contexts]

    def answers(self, case: Case, like: int) -> dict[str, Answer]:
        """By quantity. `like` is the number of the context that is most like the case."""
        shared, private = features(case, self.own["middle"])
        x = inputs(case, self.own["middle"], self.own["layers"])
        answers: dict[str, Answer] = {}
        block = self._block(case, like)
        for quantity, curve in QUANTITIES.items():
            fitted = self.site["quantities"].get(quantity)
            if quantity not in self.own["effects"]:
                answers |= {quantity: found} if (found := stand_in(self.site, quantity, case, x)) else {}
                continue
            if quantity == "power_w" and case["gpu"] not in fitted["gpus"]:
                continue
            p = parameters(curve, (shared, fitted["effects"]), (private, self.own["effects"][quantity]))
            if curve is STEP_TIME:
                x |= strain(curve, p, x)
                likeness = self._likeness(case, x, block)
            value = math.log(curve.formula(p, x))
            if "forest" in fitted:
                value += tree_sum(fitted["forest"], tree_inputs(case, x))
            doubts = self._doubts(quantity, case, like, x)
            if deviations := block["deviations"].get(quantity):
                for at, (variance, part) in enumerate(zip(deviations["variances"], likeness, strict=True)):
                    value += variance * sum(
                        map(mul, deviations["jumps" if at == kernel.JUMPS else "weights"], part)
                    )
                doubts |= _local_doubts(deviations["errors"], likeness)
            answers[quantity] = Answer(value, doubts)
        return answers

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
        here, series = kernel.place(case, self.own["middle"]), series_of(case)
        contexts = {
            at: (
                math.dist(here, self._places[at]),
                self.contexts[at]["gpu"] == case["gpu"],
                self._series[at] == series,
            )
            for at in set(block["context"])
        }
        batches = {batch: abs(math.log(batch / case["batch"])) for batch in set(block["batch"])}
        caps = {cap: abs(math.log(cap / case["cap"])) for cap in set(block["cap"])}
        rows = zip(block["context"], block["batch"], block["cap"], block["slowed"], strict=True)
        by_row = [kernel.parts(batches[b], caps[cap], s * x["slowed"], *contexts[c]) for c, b, cap, s in rows]
        return list(zip(*by_row, strict=True))

    def _measured(self, quantity: str, series: str | None) -> dict[str, list[float]]:
        """The sorted positions on each axis at which the series, or any, has this quantity."""
        if (quantity, series) not in self._levels:
            values: dict[str, set[float]] = {axis: set() for axis in AXES}
            contexts = set()
            for block in self.own["blocks"]:
                errors = block["deviations"].get(quantity, {}).get("errors", ())
                for context, batch, cap, error in zip(
                    block["context"], block["batch"], block["cap"], errors, strict=False
                ):
                    if error is not None and series in (None, self._series[context]):
                        contexts.add(context)
                        values["batch"].add(batch)
                        values["cap"].add(cap)
            for context in contexts:
                for axis in self.contexts[context].keys() & values.keys():
                    values[axis].add(self.contexts[context][axis])
            levels = {
                axis: sorted(position(axis, v) for v in found) for axis, found in values.items() if found
            }
            self._levels[quantity, series] = levels
        return self._levels[quantity, series]

    def _doubts(self, quantity: str, case: Case, like: int, x: Mapping[str, float]) -> dict[str, float]:
        doubts = {"floor": 1.0}
        anywhere = self._measured(quantity, None)
        own = self._measured(quantity, self._series[like])
        if not own:
            own, doubts["other series"] = anywhere, 1.0
        for axis in own.keys() & case.keys():
            found = axis_doubts(axis, position(axis, case[axis]), own[axis], anywhere[axis])
            if axis == "cap":  # a limit that the step does not reach changes nothing
                found = {name: amount * (0.1 + x["busy"]) for name, amount in found.items()}
            if case["gpu"] == NO_GPU and axis in ("cpus", "cpu_freq_mhz"):
                doubts["cpu-bound unswept"] = doubts.get("cpu-bound unswept", 0) + found.pop(
                    f"{axis} unswept", 0
                )
            doubts |= found
        context = self.contexts[like]
        if context["gpu"] != case["gpu"]:
            doubts["other gpu"] = 1.0
        elif labels(context) != labels(case):
            doubts["other series"] = 1.0
        return doubts


def _local_doubts(errors: Sequence[float | None], likeness: Sequence[Sequence[float]]) -> dict[str, float]:
    """How badly the rows around the case predict each other, and how far the nearest is."""
    weights = [
        (0.02 * anywhere + series * (0.2 + close) + 1e-9, error, series * close)
        for error, anywhere, series, close in zip(errors, likeness[0], likeness[5], likeness[10], strict=True)
        if error is not None
    ]
    typical = sum(weight * error for weight, error, _ in weights) / sum(weight for weight, _, _ in weights)
    return {"noise": typical**2, "away": 1 - max(close for _, _, close in weights)}

"""Answers for a workload that was not measured on a GPU type, from its FLOPs, activations and parameters."""

import math
from collections.abc import Mapping
from typing import Any

from slurm_predict.stepmodel.cases import Case, position
from slurm_predict.stepmodel.curves import TIME_FROM_FACTS, strain
from slurm_predict.stepmodel.features import features, inputs, parameters, tree_inputs
from slurm_predict.stepmodel.spread import axis_doubts
from slurm_predict.stepmodel.swept import BORROWED, LogEstimate, stand_in
from slurm_predict.stepmodel.trees import checked, tree_sum

FEWEST_WORKLOADS = 2  # a single workload cannot tell a GPU type's speed from its own efficiency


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

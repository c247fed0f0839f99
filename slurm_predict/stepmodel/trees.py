"""Boosted trees, evaluated without XGBoost.

A tree is a leaf's value, or `[input, threshold, missing goes left, left, right]`.
"""

from array import array
from collections.abc import Mapping
from typing import Any, TypeVar

from slurm_predict.errors import SpredictError

Forest = TypeVar("Forest", bound=Mapping[str, Any])
FAILED_CHECK = "the site's model fails its self-check; run `spredict train`, or `spredict train --restore`"


def tree_sum(forest: Mapping[str, Any], inputs: Mapping[str, float]) -> float:
    # XGBoost compares in single precision, and its thresholds are often values that it was trained on.
    single = dict(zip(inputs, array("f", inputs.values()), strict=True))
    values = [single.get(name) for name in forest["inputs"]]
    total = 0.0
    for tree in forest["trees"]:
        node = tree
        while isinstance(node, list):
            at, threshold, missing_goes_left, left, right = node
            value = values[at]
            goes_left = missing_goes_left if value is None else value < threshold
            node = left if goes_left else right
        total += node
    return total


def checked(forest: Forest) -> Forest:
    """Refuses trees that do not give the predictions that XGBoost itself stored with them."""
    if not all(abs(tree_sum(forest, inputs) - expected) < 1e-4 for inputs, expected in forest["checks"]):
        raise SpredictError(FAILED_CHECK)
    return forest

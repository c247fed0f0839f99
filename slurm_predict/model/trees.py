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
            value = values[node[0]]
            node = node[3] if (node[2] if value is None else value < node[1]) else node[4]
        total += node
    return total


def checked(forest: Forest) -> Forest:
    """Refuses trees that do not give the predictions that XGBoost itself stored with them."""
    if not all(abs(tree_sum(forest, inputs) - expected) < 1e-4 for inputs, expected in forest["checks"]):
        raise SpredictError(FAILED_CHECK)
    return forest

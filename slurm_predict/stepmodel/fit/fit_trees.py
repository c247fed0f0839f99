"""Fitting XGBoost's trees to the errors that a curve leaves."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost

from slurm_predict.stepmodel.fit.fit_curve import Array
from slurm_predict.stepmodel.trees import checked

MOST_ROUNDS = 150
FEWEST_ROWS = 30
FOLDS = 4
LEAST_GAIN = 0.02  # trees are used only if they remove this share of the held-out error
_COMMON = {"nthread": 1, "seed": 0, "base_score": 0.0, "verbosity": 0}
_RESIDUAL = {
    "objective": "reg:pseudohubererror",
    "huber_slope": 0.15,
    "eta": 0.06,
    "max_delta_step": 0.5,
    "max_depth": 4,
    "min_child_weight": 4,
    "subsample": 0.7,
    "colsample_bynode": 0.5,
    "max_bin": 64,
    **_COMMON,
}
# Huber's loss ignores large misses. These settings learn them, but follow noise too.
_BOLD = _RESIDUAL | {"objective": "reg:squarederror", "colsample_bynode": 1}
Inputs = Sequence[Mapping[str, float]]


def _matrix(rows: Inputs, names: Sequence[str]) -> Array:
    cells = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(cells).reshape(len(rows), len(names))


def _names(rows: Inputs) -> list[str]:
    return sorted({name for row in rows for name in row})


def useful_rounds(
    rows: Inputs, residuals: Array, weights: Array, groups: Sequence[object]
) -> tuple[int, float]:
    """The number of trees that best predicts whole groups left out, and the share of error they remove."""
    numbers = {group: at for at, group in enumerate(dict.fromkeys(groups))}
    if len(rows) < FEWEST_ROWS or len(numbers) < FOLDS:
        return 0, 0.0
    matrix, fold_of = _matrix(rows, _names(rows)), np.array([numbers[group] % FOLDS for group in groups])
    rounds = range(10, MOST_ROUNDS + 1, 20)
    errors = np.zeros(len(rounds))
    for fold in range(FOLDS):
        out = fold_of == fold
        data = xgboost.DMatrix(matrix[~out], residuals[~out], weight=weights[~out], nthread=1)
        booster, held = xgboost.train(_RESIDUAL, data, MOST_ROUNDS), xgboost.DMatrix(matrix[out], nthread=1)
        guesses = (booster.predict(held, iteration_range=(0, count)) for count in rounds)
        errors += [weights[out] @ abs(residuals[out] - guess) for guess in guesses]
    error_without_trees = weights @ abs(residuals)
    if errors.min() >= (1 - LEAST_GAIN) * error_without_trees:
        return 0, 0.0
    return rounds[int(errors.argmin())], float(1 - errors.min() / error_without_trees)


def fit_forest(
    rows: Inputs, residuals: Array, weights: Array, rounds: int, bold: bool = False
) -> tuple[dict[str, Any], Array]:
    """The trees in the form that `tree_sum` reads, and XGBoost's own predictions for the rows."""
    names = _names(rows)
    data = xgboost.DMatrix(_matrix(rows, names), residuals, weight=weights, nthread=1)
    booster = xgboost.train(_BOLD if bold else _RESIDUAL, data, rounds)
    predicted = booster.predict(data).astype(float)
    checks = [[dict(rows[at]), predicted[at]] for at in (0, -1)]
    return checked(forest_of(booster, names) | {"checks": checks}), predicted


def forest_of(booster: xgboost.Booster, names: Sequence[str]) -> dict[str, Any]:
    """The booster's trees as nested lists. The intercept is left out, since releases store it differently."""
    trees = json.loads(bytes(booster.save_raw("json")))["learner"]["gradient_booster"]["model"]["trees"]
    return {"inputs": list(names), "trees": [_nested(tree, 0) for tree in trees]}


def _nested(tree: Mapping[str, Any], node: int) -> Any:
    number = tree["split_conditions"][node]
    if tree["left_children"][node] < 0:
        return round(number, 7)
    children = (_nested(tree, tree[side][node]) for side in ("left_children", "right_children"))
    return [tree["split_indices"][node], float(np.float32(number)), tree["default_left"][node], *children]


def plain_xgboost(rows: Inputs, values: Array, asked: Inputs) -> Array:
    """Predict with trees alone, fitted to the logarithm. `evaluate` compares the model with this."""
    names, logs = _names(rows), np.log(values)
    settings = _COMMON | {"base_score": float(logs.mean()), "eta": 0.1, "max_depth": 6}
    booster = xgboost.train(settings, xgboost.DMatrix(_matrix(rows, names), logs, nthread=1), 300)
    return np.asarray(np.exp(booster.predict(xgboost.DMatrix(_matrix(asked, names), nthread=1))), dtype=float)

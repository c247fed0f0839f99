"""Fitting XGBoost's trees to the errors that a curve leaves."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.fit.fit_curve import Array
from slurm_predict.stepmodel.trees import checked

MOST_ROUNDS = 150
FEWEST_ROWS = 30
FOLDS = 4
LEAST_GAIN = 0.02  # trees are used only if they remove this share of the held-out error
Inputs = Sequence[Mapping[str, float]]


def boost(purpose: str, data: xgboost.DMatrix, rounds: int, **more: object) -> xgboost.Booster:
    """Train trees with the settings that boosting.toml has for this purpose."""
    settings = shipped_table("boosting.toml")
    return xgboost.train(settings["every"] | settings[purpose] | more, data, rounds)


def _table(rows: Inputs) -> pd.DataFrame:
    """A column for each input, in the order of their names. NaN is a missing value."""
    return pd.DataFrame(list(rows), dtype=float).sort_index(axis="columns")


def useful_rounds(
    rows: Inputs, residuals: Array, weights: Array, groups: Sequence[object]
) -> tuple[int, float]:
    """The number of trees that best predicts whole groups left out, and the share of error they remove."""
    numbers = {group: at for at, group in enumerate(dict.fromkeys(groups))}
    if len(rows) < FEWEST_ROWS or len(numbers) < FOLDS:
        return 0, 0.0
    matrix, fold_of = _table(rows).to_numpy(), np.array([numbers[group] % FOLDS for group in groups])
    rounds = range(10, MOST_ROUNDS + 1, 20)
    errors = np.zeros(len(rounds))
    for fold in range(FOLDS):
        out = fold_of == fold
        data = xgboost.DMatrix(matrix[~out], residuals[~out], weight=weights[~out], nthread=1)
        booster, held = boost("residuals", data, MOST_ROUNDS), xgboost.DMatrix(matrix[out], nthread=1)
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
    table = _table(rows)
    data = xgboost.DMatrix(table.to_numpy(), residuals, weight=weights, nthread=1)
    changes = shipped_table("boosting.toml")["bold"] if bold else {}
    booster = boost("residuals", data, rounds, **changes)
    predicted = booster.predict(data).astype(float)
    checks = [[dict(rows[at]), predicted[at]] for at in (0, -1)]
    return checked(forest_of(booster, list(table.columns)) | {"checks": checks}), predicted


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
    table, logs = _table(rows), np.log(values)
    data = xgboost.DMatrix(table.to_numpy(), logs, nthread=1)
    booster = boost("plain", data, 300, base_score=float(logs.mean()))
    questions = xgboost.DMatrix(_table(asked).reindex(columns=table.columns).to_numpy(), nthread=1)
    return np.asarray(np.exp(booster.predict(questions)), dtype=float)

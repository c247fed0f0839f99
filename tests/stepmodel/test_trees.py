import json

import numpy as np
import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.stepmodel.fit.fit_trees import fit_forest, useful_rounds
from slurm_predict.stepmodel.measurement import Measurement
from slurm_predict.stepmodel.trees import checked, tree_sum
from tests.stepmodel.simulated import fitted, sized, time_error


def table(rows=400):
    """Values that single precision cannot hold, and gaps that mean something."""
    chance = np.random.default_rng(0)
    values = chance.integers(1, 30, (rows, 3)) / 7
    present = chance.random((rows, 3)) > 0.25
    inputs = [
        {n: v for n, v, has in zip("abc", row, known, strict=True) if has}
        for row, known in zip(values, present, strict=True)
    ]
    target = (
        np.where(present[:, 0], np.sin(values[:, 0]), 0.8) * 0.3
        + np.where(present[:, 1], values[:, 1], -1) / 20
    )
    return inputs, target


def test_the_evaluator_agrees_with_xgboost_on_missing_values_and_at_thresholds():
    inputs, target = table()
    forest, predicted = fit_forest(inputs, target, np.ones(len(target)), 80)
    stored = json.loads(json.dumps(forest))
    assert {} in inputs
    assert [tree_sum(stored, row) for row in inputs] == pytest.approx(predicted, abs=1e-5)
    assert np.mean(abs(predicted - target)) < 0.2 * np.std(target)


def test_trees_that_no_longer_give_xgboosts_answers_are_refused():
    inputs, target = table()
    forest, _ = fit_forest(inputs, target, np.ones(len(target)), 10)
    with pytest.raises(SpredictError, match="self-check"):
        checked(forest | {"trees": forest["trees"][1:]})


def test_trees_are_grown_for_structure_but_not_for_noise():
    inputs, target = table()
    weights, groups = np.ones(len(target)), range(len(target))
    rounds, gain = useful_rounds(inputs, target, weights, groups)
    assert rounds > 0 and 0.02 < gain < 1
    noise = np.random.default_rng(1).normal(0, 0.1, len(target))
    assert useful_rounds(inputs, noise, weights, groups) == (0, 0)


def test_trees_learn_what_the_curve_of_facts_cannot():
    def row(number, batch):
        plain = sized(number / 4, batch)
        return Measurement(plain.point, plain.step_time_s * (1.5 if batch % 8 else 1))

    model = fitted([row(number, batch) for number in range(0, 40, 2) for batch in (16, 30, 64)])
    assert (
        time_error(model, [row(number, batch) for number in range(3, 36, 4) for batch in (16, 30, 64)]) < 0.08
    )

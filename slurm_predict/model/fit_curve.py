"""Fitting a curve's effects: robust least squares on logarithms, with each effect drawn towards zero."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from slurm_predict.model.curves import Curve
from slurm_predict.model.features import Feature

Array = NDArray[np.float64]
NOISE = 0.015  # how far a row's logarithm typically lies from a good curve
TAIL = 2
MOST_STEPS = 30
SITE = ""  # the owner of effects that all workloads share


@dataclass(frozen=True)
class Design:
    """Rows that have the same features form a group."""

    groups: Sequence[
        tuple[str, list[Feature], list[Feature]]
    ]  # the workload, its shared and its own features
    group_of_row: NDArray[np.intp]
    inputs: Mapping[str, Array]


@dataclass(frozen=True)
class FittedCurve:
    effects: dict[str, dict[str, dict[str, float]]]  # by owner, feature and parameter
    parameters: dict[str, Array]  # of each row
    shared_parameters: dict[str, Array]  # the same without the workloads' own effects


def fit_curve(curve: Curve, design: Design, target: Array, weights: Array) -> FittedCurve:
    """`target` is each row's logarithm. A row of weight zero gets parameters but teaches nothing."""
    names, start = list(curve.start), np.array(list(curve.start.values()), dtype=float)
    rows, size = len(target), len(names)

    def values(matrix: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.log(curve.formula(dict(zip(names, matrix.T, strict=True)), design.inputs)))

    def slopes(matrix: Array) -> Array:
        here = values(matrix)
        return np.column_stack([(values(matrix + step) - here) / 1e-5 for step in np.eye(size) * 1e-5])

    touched = np.zeros((len(design.groups), size))
    np.add.at(touched, design.group_of_row, abs(slopes(np.tile(start, (rows, 1)))) * weights[:, None])
    expand, columns, spreads = _expansion(curve, design, touched > 0)
    cells = (design.group_of_row[:, None] * size + np.arange(size)).ravel()

    def parameters(unknowns: Array) -> Array:
        return np.asarray((start + (expand @ unknowns).reshape(-1, size))[design.group_of_row])

    def loss(unknowns: Array, noise: Array) -> float:
        errors = (target - values(parameters(unknowns))) / noise
        tail = _tail(curve, errors)
        return float(weights @ (np.log1p(errors**2 / tail) * (tail + 1)) + unknowns @ unknowns)

    workload = np.unique([group[0] for group in design.groups], return_inverse=True)[1][design.group_of_row]
    noise = np.ones(rows)
    unknowns, damping = np.zeros(len(columns)), 1.0
    for step in range(MOST_STEPS):
        # A coarse fit first, so that no row is written off as an outlier before the levels are found.
        now = parameters(unknowns)
        errors = target - values(now)
        typical = np.bincount(workload, weights * np.minimum(abs(errors), 3 * noise)) + 4 * NOISE
        typical /= np.bincount(workload, weights) + 4
        noise = np.maximum(2 * typical[workload], 0.6**step)
        root = np.sqrt(weights * (_tail(curve, errors) + 1) / (_tail(curve, errors) * noise**2 + errors**2))
        entries = (slopes(now) * root[:, None]).ravel()
        local = sparse.csr_array((entries, cells, np.arange(rows + 1) * size), shape=(rows, expand.shape[0]))
        normal = expand.T @ ((local.T @ local) @ expand)
        gradient = expand.T @ (local.T @ (errors * root)) - unknowns
        before = loss(unknowns, noise)
        for _ in range(6):
            trial = unknowns + _solve(normal, 1 + damping, gradient)
            if (after := loss(trial, noise)) < before:
                unknowns, damping = trial, damping / 3
                break
            damping = max(damping, 0.3) * 6
        if step > 8 and not before - after > 1e-3 * before:
            break

    unknowns = np.round(unknowns * spreads, 5) / spreads
    effects: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (owner, feature, parameter), effect in zip(columns, unknowns * spreads, strict=True):
        effects[owner][feature][parameter] = round(float(effect), 5)
    shared = unknowns * np.array([owner == SITE for owner, _, _ in columns])
    return FittedCurve(
        {owner: dict(found) for owner, found in effects.items()},
        dict(zip(names, parameters(unknowns).T, strict=True)),
        dict(zip(names, parameters(shared).T, strict=True)),
    )


def _tail(curve: Curve, errors: Array) -> Array:
    """Degrees of freedom. Interference slows a run down, and nothing speeds one up."""
    return np.where((errors < 0) & curve.skewed, 4 * TAIL, TAIL)


def _solve(normal: "sparse.sparray", ridge: float, right: Array) -> Array:
    """Shared effects come last, so elimination in the given order fills in only their corner."""
    matrix = sparse.csc_array(normal + sparse.eye_array(len(right)) * ridge)
    factors = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(factors.solve(right))


def _expansion(
    curve: Curve, design: Design, touched: NDArray[np.bool_]
) -> tuple["sparse.csr_array", list[tuple[str, str, str]], Array]:
    """The matrix from effects, in units of their spreads, to each group's parameters.

    Only effects that some measured row responds to are included.
    """
    number = {name: at for at, name in enumerate(curve.start)}
    spreads: dict[tuple[str, str, str], float] = {}
    entries = []
    for group, ((workload, shared, own), responds) in enumerate(
        zip(design.groups, touched.tolist(), strict=True)
    ):
        for owner, found in ((SITE, shared), (workload, own)):
            for kind, feature, amount in found:
                for parameter, spread in curve.spreads.get(kind, {}).items():
                    entries.append(
                        (group * len(number) + number[parameter], (owner, feature, parameter), amount)
                    )
                    if responds[number[parameter]]:
                        spreads[owner, feature, parameter] = spread
    columns = sorted(
        spreads, key=lambda key: (key[0] == SITE, key[0], not key[1].startswith("of "), not key[1])
    )
    column = {key: at for at, key in enumerate(columns)}
    cells, keys, amounts = zip(
        *((c, column[k], a * spreads[k]) for c, k, a in entries if k in column), strict=True
    )
    matrix = sparse.csr_array((amounts, (cells, keys)), shape=(touched.size, len(columns)))
    return matrix, columns, np.array([spreads[key] for key in columns])

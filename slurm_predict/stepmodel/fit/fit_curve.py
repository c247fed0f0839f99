"""Fitting a curve's effects: robust least squares on logarithms, with each effect drawn towards zero."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from slurm_predict.records.frozen import frozen
from slurm_predict.stepmodel.curves import Curve
from slurm_predict.stepmodel.features import Feature

Array = NDArray[np.float64]
NOISE = 0.015  # how far a row's logarithm typically lies from a good curve
TAIL = 2
MOST_STEPS = 20
_STEP_SHARES = (0, 0.1, 0.3, 0.6, 1, 1.5)  # each step goes as far as the best of these
SITE = ""  # the owner of effects that all workloads share


@frozen
class Design:
    """The rows to fit. Those with the same features form a group, which shares its parameters."""

    groups: Sequence[tuple[str, list[Feature], list[Feature]]]  # workload, shared features, own features
    group_of_row: NDArray[np.intp]
    inputs: Mapping[str, Array]


@frozen
class FittedCurve:
    effects: dict[str, dict[str, dict[str, float]]]  # by owner, feature and parameter
    parameters: dict[str, Array]  # by name, with a value for each row
    shared_parameters: dict[str, Array]  # the same without the workloads' own effects


@frozen
class _Unknowns:
    """The effects that are fitted, each in units of its spread."""

    names: list[tuple[str, str, str]]  # owner, feature and parameter
    spreads: Array
    expand: "sparse.csr_array"  # the matrix that turns these effects into each group's parameters


def fit_curve(curve: Curve, design: Design, target: Array, weights: Array) -> FittedCurve:
    """Fit the curve to `target`, the rows' logarithms, by damped Gauss-Newton steps.

    A row of weight zero gets parameters but teaches nothing.
    """
    names, start = list(curve.start), np.array(list(curve.start.values()), dtype=float)
    rows, size = len(target), len(names)

    def by_name(matrix: Array) -> dict[str, Array]:
        return dict(zip(names, matrix.T, strict=True))

    def values(matrix: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.log(curve.formula(by_name(matrix), design.inputs)))

    def slopes(matrix: Array) -> Array:
        here = values(matrix)
        return np.column_stack([(values(matrix + step) - here) / 1e-5 for step in np.eye(size) * 1e-5])

    # This marks, for each row, the parameters whose change would move its value.
    responds = abs(slopes(np.tile(start, (rows, 1)))) * weights[:, None] > 1e-8
    # Without a limit the parameters of limits still move the curve a little, but nothing can be learnt.
    of_limits = np.array([name in curve.of_limits for name in names])
    responds &= ~np.outer(design.inputs["cap"] == 1, of_limits)
    unknowns = _unknowns(curve, design, responds)
    expand = unknowns.expand
    cells = (design.group_of_row[:, None] * size + np.arange(size)).ravel()
    _, workload_of_group = np.unique([group[0] for group in design.groups], return_inverse=True)
    workload = workload_of_group[design.group_of_row]

    def parameters(effects: Array) -> Array:
        return np.asarray((start + (expand @ effects).reshape(-1, size))[design.group_of_row])

    def loss(effects: Array, noise: Array) -> float:
        errors = (target - values(parameters(effects))) / noise
        tail = _tail(curve, errors)
        return float(weights @ (np.log1p(errors**2 / tail) * (tail + 1)) + effects @ effects)

    effects, noise, damping = np.zeros(len(unknowns.names)), np.ones(rows), 1.0
    for step in range(MOST_STEPS):
        now = parameters(effects)
        errors = target - values(now)
        tail = _tail(curve, errors)
        # A coarse fit first, so that no row is written off as an outlier before the levels are found.
        noise = np.maximum(_noise(errors, noise, weights, workload), 0.5**step)
        # The further a row lies from the curve, the less it weighs in this step.
        root = np.sqrt(weights * (tail + 1) / (tail * noise**2 + errors**2))
        entries = (slopes(now) * root[:, None]).ravel()
        local = sparse.csr_array((entries, cells, np.arange(rows + 1) * size), shape=(rows, expand.shape[0]))
        normal = sparse.csc_array(expand.T @ ((local.T @ local) @ expand))
        normal.sort_indices()
        gradient = expand.T @ (local.T @ (errors * root)) - effects
        before = loss(effects, noise)
        change = _solve(normal, 1 + damping, gradient)
        after, share = min((loss(effects + share * change, noise), share) for share in _STEP_SHARES)
        effects = effects + share * change
        if share >= 1:
            damping /= 3
        else:
            damping = max(damping, 0.3) * (2 if share > 0.3 else 6)
        if step > 6 and share and before - after < 2e-3 * before:
            break

    sizes = np.round(effects * unknowns.spreads, 5)
    found: dict[str, dict[str, dict[str, float]]] = {}
    for (owner, feature, parameter), effect in zip(unknowns.names, sizes.tolist(), strict=True):
        found.setdefault(owner, {}).setdefault(feature, {})[parameter] = effect
    effects = sizes / unknowns.spreads
    shared = np.where([owner == SITE for owner, _, _ in unknowns.names], effects, 0)
    return FittedCurve(found, by_name(parameters(effects)), by_name(parameters(shared)))


def _noise(errors: Array, before: Array, weights: Array, workload: NDArray[np.intp]) -> Array:
    """Each workload's noise. Setting it high keeps the curve stiff, and leaves detail to interpolation."""
    total = np.bincount(workload, weights * np.minimum(abs(errors), 3 * before)) + 4 * NOISE
    return np.asarray(2 * (total / (np.bincount(workload, weights) + 4))[workload])


def _tail(curve: Curve, errors: Array) -> Array:
    """Each error's degrees of freedom. Interference only slows a run, so slow outliers are likelier."""
    return np.where((errors < 0) & curve.skewed, 4.0 * TAIL, TAIL)


def _solve(normal: "sparse.csc_array", ridge: float, right: Array) -> Array:
    """Solve the damped normal equations. Widely shared effects come last, which keeps them sparse."""
    matrix = normal + ridge * sparse.identity(len(right), format="csc")
    factors = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(factors.solve(right))


def _unknowns(curve: Curve, design: Design, responds: NDArray[np.bool_]) -> _Unknowns:
    """Find the effects that can be fitted: those to which some measured row responds."""
    having: dict[tuple[str, str, str], list[tuple[int, float]]] = defaultdict(list)
    for group, (workload, shared, own) in enumerate(design.groups):
        for owner, found in ((SITE, shared), (workload, own)):
            for kind, feature, amount in found:
                if kind in curve.spreads:
                    having[owner, feature, kind].append((group, amount))
    # The effect of a feature that all of a workload's rows have cannot be told from the workload's own.
    whole = {owner: groups for (owner, _, kind), groups in having.items() if kind == "workload"}
    keys = []
    for (owner, feature, kind), rows in having.items():
        if kind == "workload" or rows != whole.get(owner):
            keys.append((owner, feature, kind))
    keys.sort(key=lambda key: (key[0] == SITE, key[0], len(having[key])))  # the order that `_solve` needs
    entries = [(group, column, amount) for column, key in enumerate(keys) for group, amount in having[key]]
    groups, columns, amounts = zip(*entries, strict=True)
    has = sparse.csr_array((amounts, (groups, columns)), shape=(len(design.groups), len(keys)))

    names = list(curve.start)
    by_kind = {kind: [spreads.get(name, 0.0) for name in names] for kind, spreads in curve.spreads.items()}
    spreads = np.array([by_kind[kind] for _, _, kind in keys])
    taught = abs(has[design.group_of_row]).T @ responds.astype(float)
    used = np.flatnonzero(spreads * taught)
    expand = sparse.csc_array(sparse.kron(has, sparse.identity(len(names)), format="csc"))[:, used]
    all_effects = [(owner, feature, name) for owner, feature, _ in keys for name in names]
    used_spreads = spreads.ravel()[used]
    return _Unknowns([all_effects[at] for at in used], used_spreads, sparse.csr_array(expand * used_spreads))

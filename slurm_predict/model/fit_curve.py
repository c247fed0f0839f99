"""Fitting a curve's effects: robust least squares on logarithms, with each effect drawn towards zero."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from slurm_predict.model.curves import Curve
from slurm_predict.model.features import Feature
from slurm_predict.records.frozen import frozen

Array = NDArray[np.float64]
NOISE = 0.015  # how far a row's logarithm typically lies from a good curve
TAIL = 2
MOST_STEPS = 20
SITE = ""  # the owner of effects that all workloads share


@frozen
class Design:
    """Rows that have the same features form a group."""

    groups: Sequence[
        tuple[str, list[Feature], list[Feature]]
    ]  # the workload, its shared and its own features
    group_of_row: NDArray[np.intp]
    inputs: Mapping[str, Array]


@frozen
class FittedCurve:
    effects: dict[str, dict[str, dict[str, float]]]  # by owner, feature and parameter
    parameters: dict[str, Array]  # of each row
    shared_parameters: dict[str, Array]  # the same without the workloads' own effects


@frozen
class _Unknowns:
    """The effects that are fitted, each in units of its spread."""

    names: list[tuple[str, str, str]]  # owner, feature and parameter
    spreads: Array
    expand: "sparse.csr_array"  # from these to each group's parameters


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

    responds = abs(slopes(np.tile(start, (rows, 1)))) * weights[:, None] > 1e-8
    # Without a limit the parameters of limits still move the curve a little, but nothing can be learnt.
    responds &= (design.inputs["cap"] != 1)[:, None] | np.array(
        [name not in curve.of_limits for name in names]
    )
    unknowns = _unknowns(curve, design, responds)
    expand, cells = unknowns.expand, (design.group_of_row[:, None] * size + np.arange(size)).ravel()
    workload = np.unique([group[0] for group in design.groups], return_inverse=True)[1][design.group_of_row]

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
        root = np.sqrt(weights * (tail + 1) / (tail * noise**2 + errors**2))
        entries = (slopes(now) * root[:, None]).ravel()
        local = sparse.csr_array((entries, cells, np.arange(rows + 1) * size), shape=(rows, expand.shape[0]))
        normal = sparse.csc_array(expand.T @ ((local.T @ local) @ expand))
        normal.sort_indices()
        gradient = expand.T @ (local.T @ (errors * root)) - effects
        before = loss(effects, noise)
        change = _solve(normal, 1 + damping, gradient)
        after, share = min(
            (loss(effects + share * change, noise), share) for share in (0, 0.1, 0.3, 0.6, 1, 1.5)
        )
        effects = effects + share * change
        damping = damping / 3 if share >= 1 else max(damping, 0.3) * (2 if share > 0.3 else 6)
        if step > 6 and share and before - after < 2e-3 * before:
            break

    sizes = np.round(effects * unknowns.spreads, 5)
    found: dict[str, dict[str, dict[str, float]]] = {}
    for (owner, feature, parameter), effect in zip(unknowns.names, sizes.tolist(), strict=True):
        found.setdefault(owner, {}).setdefault(feature, {})[parameter] = effect
    effects = sizes / unknowns.spreads
    shared = effects * np.array([owner == SITE for owner, _, _ in unknowns.names])
    return FittedCurve(found, *(dict(zip(names, parameters(e).T, strict=True)) for e in (effects, shared)))


def _noise(errors: Array, before: Array, weights: Array, workload: NDArray[np.intp]) -> Array:
    """By workload. It is set high, which keeps the curve stiff and leaves the detail to interpolation."""
    total = np.bincount(workload, weights * np.minimum(abs(errors), 3 * before)) + 4 * NOISE
    return np.asarray(2 * (total / (np.bincount(workload, weights) + 4))[workload])


def _tail(curve: Curve, errors: Array) -> Array:
    """Degrees of freedom. Interference slows a run down, and nothing speeds one up."""
    return np.where((errors < 0) & curve.skewed, 4.0 * TAIL, TAIL)


def _solve(normal: "sparse.csc_array", ridge: float, right: Array) -> Array:
    """The most widely shared effects come last, so elimination in the given order fills in little."""
    matrix = normal + ridge * sparse.identity(len(right), format="csc")
    factors = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(factors.solve(right))


def _unknowns(curve: Curve, design: Design, responds: NDArray[np.bool_]) -> _Unknowns:
    """Those that some measured row responds to."""
    having: dict[tuple[str, str, str], list[tuple[int, float]]] = defaultdict(list)
    for group, (workload, shared, own) in enumerate(design.groups):
        for owner, found in ((SITE, shared), (workload, own)):
            for kind, feature, amount in found:
                if kind in curve.spreads:
                    having[owner, feature, kind].append((group, amount))
    # What all of a workload's rows have alike cannot be told from the workload itself.
    whole = {owner: groups for (owner, _, kind), groups in having.items() if kind == "workload"}
    keys = [key for key, groups in having.items() if key[2] == "workload" or groups != whole.get(key[0])]
    keys.sort(key=lambda key: (key[0] == SITE, key[0], len(having[key])))
    groups, columns, amounts = zip(
        *((g, at, a) for at, key in enumerate(keys) for g, a in having[key]), strict=True
    )
    has = sparse.csr_array((amounts, (groups, columns)), shape=(len(design.groups), len(keys)))

    names = list(curve.start)
    by_kind = {kind: [spreads.get(name, 0.0) for name in names] for kind, spreads in curve.spreads.items()}
    spreads = np.array([by_kind[kind] for _, _, kind in keys])
    taught = abs(has[design.group_of_row]).T @ responds.astype(float)
    used = np.flatnonzero(spreads * taught)
    expand = sparse.csc_array(sparse.kron(has, sparse.identity(len(names)), format="csc"))[:, used]
    return _Unknowns(
        [(*keys[at // len(names)][:2], names[at % len(names)]) for at in used.tolist()],
        spreads.ravel()[used],
        sparse.csr_array(expand * spreads.ravel()[used]),
    )

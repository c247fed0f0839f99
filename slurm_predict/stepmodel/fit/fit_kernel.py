"""Fitting the interpolation of what the curve leaves: a Gaussian process with heavy-tailed noise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from slurm_predict.stepmodel import covariance
from slurm_predict.stepmodel.fit.fit_curve import Array

Block = Mapping[str, Any]  # rows that are interpolated together, as an array for each column

START = np.log(covariance.START_VARIANCES)
ROUNDS = 8
FIRMNESS = 1.5  # how strongly a block's log variances are pulled towards the site's
JUMP_FIRMNESS = 0.4  # how strongly the size of a series' jumps is pulled towards the block's
TAIL = 4
LEAST_NOISE = 1e-6
FEWEST_TO_ADAPT = 6  # a block with fewer rows takes the site's variances
MOST_TO_ADAPT = 60  # only so many of the largest blocks learn variances of their own
MOST_PAIRS_TO_ADAPT = 2_000_000  # of rows, in all those blocks; each pair takes 100 bytes


def _parts(block: Block) -> Array:
    """For each part of the kernel, the matrix of its values for every pair of rows."""
    batch, cap = (abs(np.subtract.outer(logs, logs)) for logs in np.log([block["batch"], block["cap"]]))
    same = (np.equal.outer(block[name], block[name]) for name in ("gpu", "series"))
    slowed, distances = np.outer(block["slowed"], block["slowed"]), cdist(block["place"], block["place"])
    return np.array(covariance.parts(batch, cap, slowed, distances, *same))


class _Solver:
    def __init__(self, block: Block, logs: Array) -> None:
        self.residuals, self.logs = block["residual"], logs.copy()
        self.parts = _parts(block)
        self.noises = np.array(covariance.noises(block["busy"], block["slowed"]))
        self.series = np.unique(block["series"], return_inverse=True)[1]
        self.jumpy = self.parts[covariance.JUMPS].copy()
        # A row's noise is `wildness` times the block's, and its series' jumps are `jumpiness` times.
        self.wildness, self.jumpiness = np.ones((2, len(self.residuals)))

    def solve(self) -> None:
        variances = np.exp(self.logs)
        self.parts[covariance.JUMPS] = self.jumpy * self.jumpiness
        self.usual = variances[covariance.PARTS :] @ self.noises + LEAST_NOISE
        signal = np.tensordot(variances[: covariance.PARTS], self.parts, 1)
        matrix = signal + np.diag(self.usual * self.wildness)
        factor = cho_factor(matrix, check_finite=False)
        self.inverse = cho_solve(factor, np.eye(len(matrix)), check_finite=False)
        self.weights = self.inverse @ self.residuals

    def learn_variances(self, towards: Array) -> None:
        noises, parts = self.noises * self.wildness, self.parts.reshape(covariance.PARTS, -1)
        seen = np.r_[parts @ np.outer(self.weights, self.weights).ravel(), noises @ self.weights**2]
        expected = np.r_[parts @ self.inverse.ravel(), noises @ np.diag(self.inverse)]
        variances = np.exp(self.logs)
        self.logs += _step(seen * variances, expected * variances, self.logs - towards, FIRMNESS)

    def learn_jumps(self) -> None:
        part = self.parts[covariance.JUMPS] * np.exp(self.logs[covariance.JUMPS])
        seen = np.bincount(self.series, self.weights * (part @ self.weights))[self.series]
        expected = np.bincount(self.series, (part * self.inverse).sum(axis=1))[self.series]
        self.jumpiness *= np.exp(_step(seen, expected, np.log(self.jumpiness), JUMP_FIRMNESS))

    def learn_outliers(self) -> None:
        noise = self.usual * self.wildness
        squares = (noise * self.weights) ** 2 + noise - noise**2 * np.diag(self.inverse)
        self.wildness = (TAIL + squares / self.usual) / (TAIL + 1)


def _step(seen: Any, expected: Any, away: Array, firmness: float) -> Array:
    """The change in a log variance that makes the data likelier, less a pull back towards its prior."""
    return np.asarray(1.3 * (seen - expected - firmness * away) / (np.maximum(seen, expected) + firmness))


def learn_variances(blocks: Sequence[Block]) -> list[Array]:
    """The logarithms of each block's variances."""
    sizes = [len(block["residual"]) for block in blocks]
    solvers, pairs = {}, 0
    for at in sorted(range(len(blocks)), key=lambda at: -sizes[at])[:MOST_TO_ADAPT]:
        pairs += sizes[at] ** 2
        if sizes[at] >= FEWEST_TO_ADAPT and pairs <= MOST_PAIRS_TO_ADAPT:
            solvers[at] = _Solver(blocks[at], START)
    site = START
    for round_ in range(ROUNDS):
        for solver in solvers.values():
            solver.solve()
            solver.learn_jumps()
            solver.learn_variances(site)
            if round_ >= ROUNDS // 2:
                solver.learn_outliers()
        site = np.mean([START, *(solver.logs for solver in solvers.values())], axis=0)
    return [solvers[at].logs if at in solvers else site for at in range(len(blocks))]


def interpolate(block: Block, logs: Array) -> dict[str, Array]:
    """Solve a block: each row's weight, its weight for jumps, and how badly the other rows predict it."""
    solver = _Solver(block, logs)
    solver.solve()
    for round_ in range(6 if len(block["residual"]) >= FEWEST_TO_ADAPT else 0):
        solver.learn_jumps()
        if round_ >= 4:  # first let jumps explain an odd row; only then write it off as an outlier
            solver.learn_outliers()
        solver.solve()
    errors = abs(solver.weights / np.diag(solver.inverse))
    return {"weights": solver.weights, "jumps": solver.weights * solver.jumpiness, "errors": errors}

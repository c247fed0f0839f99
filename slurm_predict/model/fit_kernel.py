"""Fitting the interpolation of what the curve leaves: a Gaussian process with heavy-tailed noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from slurm_predict.model import kernel
from slurm_predict.model.fit_curve import Array

START = np.log([1e-4] * kernel.PARTS + [1e-4, 3e-4, 1e-3])
ROUNDS = 12
FIRMNESS = 0.7  # of the pull of a block's log variances towards the site's
TAIL = 4
LEAST_NOISE = 1e-6
FEWEST_TO_ADAPT = 6  # rows; a smaller block takes the site's variances
MOST_TO_ADAPT = 60  # blocks


@dataclass(frozen=True)
class Block:
    """Rows that are interpolated together. `columns` has one entry for each."""

    columns: Mapping[str, Any]
    residuals: Array

    def parts(self) -> Array:
        c = self.columns

        def apart(name: str) -> Array:
            return np.asarray(abs(np.subtract.outer(np.log(c[name]), np.log(c[name]))))

        same = (np.equal.outer(c[name], c[name]) for name in ("gpu", "series"))
        slowed = np.outer(c["slowed"], c["slowed"])
        return np.array(
            kernel.parts(apart("batch"), apart("cap"), slowed, cdist(c["place"], c["place"]), *same)
        )


class _Solver:
    def __init__(self, block: Block, logs: Array) -> None:
        self.residuals, self.logs = block.residuals, logs.copy()
        self.parts = block.parts().reshape(kernel.PARTS, -1)
        self.noises = np.array(kernel.noises(block.columns["busy"], block.columns["slowed"]))
        self.wildness = np.ones(len(self.residuals))  # by which each row's noise is multiplied

    def solve(self) -> None:
        size, variances = len(self.residuals), np.exp(self.logs)
        usual = variances[kernel.PARTS :] @ self.noises + LEAST_NOISE
        noise = usual * self.wildness
        matrix = (variances[: kernel.PARTS] @ self.parts).reshape(size, size) + np.diag(noise)
        self.inverse = cho_solve(cho_factor(matrix, check_finite=False), np.eye(size), check_finite=False)
        self.weights = self.inverse @ self.residuals
        squares = (noise * self.weights) ** 2 + noise - noise**2 * np.diag(self.inverse)
        self.wildness = (TAIL + squares / usual) / (TAIL + 1)

    def learn(self, towards: Array) -> None:
        """One step up the marginal likelihood."""
        noises = self.noises * self.wildness
        self.solve()
        seen = np.r_[self.parts @ np.outer(self.weights, self.weights).ravel(), noises @ self.weights**2]
        expected = np.r_[self.parts @ self.inverse.ravel(), noises @ np.diag(self.inverse)]
        seen, expected = seen * np.exp(self.logs), expected * np.exp(self.logs)
        pull = FIRMNESS * (self.logs - towards)
        self.logs += 1.3 * (seen - expected - pull) / (np.maximum(seen, expected) + FIRMNESS)


def learn_variances(blocks: Sequence[Block]) -> list[Array]:
    """The logarithms of each block's variances."""
    largest = sorted(range(len(blocks)), key=lambda at: -len(blocks[at].residuals))[:MOST_TO_ADAPT]
    solvers = {
        at: _Solver(blocks[at], START) for at in largest if len(blocks[at].residuals) >= FEWEST_TO_ADAPT
    }
    site = START
    for _ in range(ROUNDS):
        for solver in solvers.values():
            solver.learn(site)
        site = np.mean([START, *(solver.logs for solver in solvers.values())], axis=0)
    return [solvers[at].logs if at in solvers else site for at in range(len(blocks))]


def interpolate(block: Block, logs: Array) -> tuple[Array, Array]:
    """The rows' weights, and the error with which the other rows predict each."""
    solver = _Solver(block, logs)
    for _ in range(4 if len(block.residuals) >= FEWEST_TO_ADAPT else 1):
        solver.solve()
    return solver.weights, abs(solver.weights / np.diag(solver.inverse))

"""The closed form by products alone, with a bound on its error at every lam.

In v = d∘θ the penalty is lam·‖v‖², so the Hessian is at least lam, and

    ‖v − v*‖ ≤ ‖residual of the normal equations‖ / lam.

Two kinds of column would spoil that: free ones, and the few that dwarf the rest, as a time stamp
does beside one-hot columns. They form a dense block, which is solved exactly for whatever the other
columns leave. Those see only what the block leaves in turn: its Schur complement.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from jaxridge.exact.direct.spectrum import Spectrum, decompose
from jaxridge.exact.krylov import lanczos
from jaxridge.exact.solution import Solution
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import EPSILON, hosted, nonzero, norms
from jaxridge.numerics.roots import multiplier_bound
from jaxridge.problem.accuracy import as_digits, few_digits
from jaxridge.problem.rank import roundoff
from jaxridge.problem.sparse.design import AT_ONCE
from jaxridge.problem.sparse.quadratic import SparseProblem

TOLERANCE = 5e-10  # the bound that a run aims for
SLACK = 2  # a bound that misses its aim by no more than this is left as it is
UNEVEN = 3  # the spread of the diagonal at which dividing by it starts to pay
PROVABLE = 1e-9  # of the largest eigenvalue: at this lam, rounding leaves a bound of 6 digits
MAX_DWARFING = 32  # columns that may go into the dense block for their size
DWARFS = 1e4  # how far their squares exceed those of the next one
FLOAT32 = roundoff(np.float32)
PROBES = 3  # random gradients, so that not all of them miss a hidden dependency


class Fits(NamedTuple):
    """The last axis of each array is lam, for one target."""

    theta: np.ndarray
    mse: np.ndarray
    error: np.ndarray  # a bound, relative to the coefficients' length


@dataclass(frozen=True)
class Krylov:
    """A sparse problem, split into its dense block and the rest."""

    problem: SparseProblem
    dense: np.ndarray  # the block's columns
    block: Spectrum | None
    inverse: np.ndarray  # 1/d for the rest, and 0 for the block and for constant columns

    @staticmethod
    def of(problem: SparseProblem) -> "Krylov":
        A = problem.A
        d = np.asarray(problem.d)
        inverse = (d > 0) * (A.lengths > 0) / nonzero(d)
        squares = (A.lengths * inverse) ** 2
        ranked = np.sort(squares[squares > 0])[::-1]
        usual = ranked[min(MAX_DWARFING, len(ranked) // 2)] if len(ranked) else 0
        dense = np.flatnonzero((A.lengths > 0) & ((d == 0) | (squares > DWARFS * usual)))
        inverse[dense] = 0
        if len(dense) == 0:
            return Krylov(problem, dense, None, inverse)
        return Krylov(problem, dense, decompose(problem.of_columns(dense)), inverse)

    def product(self, v: np.ndarray, lams: np.ndarray | None = None) -> np.ndarray:
        """The Schur complement, less lam, times v. Without lams the whole block counts as free."""
        product = self.problem.A.normal(self.inverse[:, None] * v)
        product *= self.inverse[:, None]
        if self.block is not None:
            filters = 1 if lams is None else self.block.filter_factors(lams).T
            product -= self._overlap @ (filters * (self._overlap.T @ v))
        return product

    @cached_property
    def diagonal(self) -> np.ndarray:
        return (self.problem.A.lengths * self.inverse) ** 2

    @cached_property
    def floor(self) -> float:
        """No lam below this can be proved. The diagonal stands in for the largest eigenvalue."""
        return PROVABLE * self.diagonal.max()

    @cached_property
    def preconditioner(self) -> np.ndarray:
        """The diagonal, or 0. On wide data it would scatter the null space's one eigenvalue."""
        return self.diagonal * (self.problem.A.shape[0] > np.count_nonzero(self.inverse))

    def shares_a_run(self, lams: np.ndarray) -> bool:
        """Whether one Lanczos run for all these lams beats a preconditioned run for each.

        The steps go as the root of the condition number, which the diagonal's spread inflates.
        """
        least = lams.min()
        sizes = self.preconditioner[self.preconditioner > 0]
        own = self.block is not None and len(self.block.sigma) > 0  # each lam has its complement
        if least <= self.floor or len(sizes) == 0:  # then Lanczos has the cheaper step
            return least <= self.floor or len(lams) > 1 or not own
        if own:
            return False
        spread = sizes.max() / (np.median(sizes) + least)
        return len(lams) > 1 and spread < UNEVEN * len(lams) ** 2

    def solve(self, lams: np.ndarray, target: int, tolerance: float = TOLERANCE) -> Fits:
        v = np.zeros((len(lams), len(self.inverse)))
        mse, error = np.zeros((2, len(lams)))
        with parallel.blas_threads():
            if self.shares_a_run(lams):
                b = self._adjoint(self._left(hosted(self.problem.z)[:, [target]], None))[:, 0]
                v = lanczos.solve_shifted(self.product, b, lams, tolerance)
            theta = v  # each lam's row takes the place of its v, to spare the memory
            for some in np.array_split(np.argsort(lams), math.ceil(len(lams) / AT_ONCE)):
                fits = self.improve(v[some].T.copy(), lams[some], target, tolerance)
                theta[some] = fits.theta.T
                mse[some] = fits.mse
                error[some] = fits.error
        hidden = self._hidden_dependency(theta.T, mse, lams)
        return Fits(theta.T, mse, np.maximum(error, hidden))

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def _hidden_dependency(
        self, theta: np.ndarray, mse: np.ndarray, lams: np.ndarray
    ) -> np.ndarray:
        """The error if some columns are dependent up to their rounding, where that would matter.

        The rounding of such a dependency is a direction of some length σ, which the rule for rank
        would drop, and which adds up to σ·‖residual‖/lam to v.
        """
        problem = self.problem
        p = problem.n_features
        noise = hosted(problem.uncertainty) * hosted(problem.magnitude)
        inverse = (problem.d > 0)[:p] * (problem.lengths > 0)[:p] / nonzero(problem.d[:p])
        moves = noise * inverse * inverse.max()
        error = np.nan_to_num(moves.max() * np.sqrt(mse) / lams / norms(theta[:p]))
        in_float64 = hosted(problem.uncertainty)[moves.argmax()] < FLOAT32
        least = few_digits(np.zeros(0, np.float64 if in_float64 else np.float32))
        suspect = (as_digits(error) < least) & (lams > self.floor)
        if suspect.any():
            error[suspect] *= self._unseen(noise, lams[suspect].min()) / moves.max()
        return np.where(as_digits(error) < least, error, 0)

    def _unseen(self, noise: np.ndarray, lam: float) -> float:
        """How far gradients of these sizes move θ along directions that the rows do not see, × lam.

        lam·H⁻¹ keeps those directions and shrinks all others, so it is applied twice.
        """
        lams = np.full(PROBES, lam)
        g = np.random.default_rng(0).standard_normal((len(self.inverse), PROBES))
        g *= np.pad(noise, (0, len(g) - len(noise)))[:, None]
        v = self.inverse[:, None] * g
        if self.block is not None:
            v -= self._overlap @ (
                self.block.filter_factors(lams).T * (self._lifted.T @ g[self.dense])
            )
        for _ in range(2):
            v = lam * lanczos.conjugate_gradients(
                self.product, self.preconditioner, lams, (0 * v, v), TOLERANCE * lams
            )
        return float(norms(self.inverse[:, None] * v).max())

    def improve(
        self,
        v: np.ndarray,
        lams: np.ndarray,
        target: int,
        tolerance: float = TOLERANCE,
        steps: int = lanczos.MAX_STEPS,
    ) -> Fits:
        """Check v against the rows, and run conjugate gradients where its bound falls short."""
        fits, residual, stretch = self._check(v, lams, target)
        for _ in range(2):  # the second run knows the solution's length, and mends any drift
            if not (short := (fits.error > SLACK * tolerance) & (lams > self.floor)).any():
                break
            start = (v[:, short], residual[:, short])
            allowed = (tolerance * lams / stretch)[short]
            v[:, short] = lanczos.conjugate_gradients(
                self.product, self.preconditioner, lams[short], start, allowed, steps
            )
            fits, residual, stretch = self._check(v, lams, target)
        return fits

    def _check(
        self, v: np.ndarray, lams: np.ndarray, target: int
    ) -> tuple[Fits, np.ndarray, np.ndarray]:
        """The fits that v gives, their residuals, and θ's relative error over v's."""
        A = self.problem.A
        z = hosted(self.problem.z)[:, [target]]
        theta = self.inverse[:, None] * v
        rows = z - A @ theta if v.any() else np.repeat(z, len(lams), axis=1)
        in_block = np.zeros(len(lams))  # the forward error of the block's own solve
        if (block := self.block) is not None:
            theta[self.dense] = self._lifted @ (block.filter_factors(lams).T * (block.U.T @ rows))
            rows = self._left(rows, lams)
            kappa = block.condition
            in_block = EPSILON * kappa * (1 + kappa * norms(rows) / nonzero(norms(z)))
            in_block += not block.basis.certain
        residual = self._adjoint(rows) - lams * v
        # Rounding the rows' residuals is like changing z, which moves v by σ/(σ² + lam) of it.
        noise = EPSILON * (norms(z) + norms(A.lengths[:, None] * theta))
        noise *= np.sqrt(np.minimum(lams, self.diagonal.sum()))
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            stretch = self._stretch(theta, lams, target)
            moved = np.where(
                v.any(axis=0) | residual.any(axis=0), (norms(residual) + noise) / lams, 0
            )
            error = np.nan_to_num(np.where(moved == 0, 0, moved * stretch) + in_block, nan=np.inf)
            stretch = np.where(v.any(axis=0), np.fmax(stretch * norms(v), 1), 1)
        return Fits(theta, norms(rows) ** 2, error), residual, stretch

    def _stretch(self, theta: np.ndarray, lams: np.ndarray, target: int) -> np.ndarray:
        """The most that the coefficients or the intercept move, relatively, when v moves by 1."""
        problem = self.problem
        p = self.problem.n_features
        mean = (problem.origin + problem.shift)[: len(theta)] * problem.centred
        reach = self.inverse[:p].max()
        lever = norms((mean * self.inverse)[:, None])
        if self.block is not None:  # it passes the move on to its own unknowns
            filters = self.block.filter_factors(lams).T
            passed_on = norms(self._overlap) + EPSILON * np.sqrt(self.diagonal.sum())
            reach = reach + norms(self._lifted) * passed_on @ filters
            lever = lever + abs(mean[self.dense] @ self._lifted) * passed_on @ filters
        w = theta if problem.prior is None else theta + problem.unshifted(0.0)[:, [target]]
        intercept = (problem.origin + problem.shift)[p + target] - mean @ w
        level = np.hypot(problem.spread[target], intercept)
        return np.maximum(reach / norms(w[:p]), lever / nonzero(level))

    @cached_property
    def _lifted(self) -> np.ndarray:
        """The block's unknowns that produce each of its directions."""
        assert self.block is not None
        return np.asarray(self.block.basis.lift(self.block.M))

    @cached_property
    def _overlap(self) -> np.ndarray:
        """Of the other columns with the block's directions."""
        assert self.block is not None
        return self._adjoint(hosted(self.block.U))

    def _left(self, rows: np.ndarray, lams: np.ndarray | None) -> np.ndarray:
        """What the block's own fit leaves of these targets."""
        if self.block is None:
            return rows
        U = self.block.U
        filters = 1 if lams is None else self.block.filter_factors(lams).T
        overlap = U.T @ rows
        return rows - U @ (filters * overlap)

    def _adjoint(self, rows: np.ndarray) -> np.ndarray:
        product = self.problem.A.T @ rows
        product *= self.inverse[:, None]
        return product


def fit(krylov: Krylov, lam: float | np.ndarray) -> Solution:
    """At one lam, or at one for each target."""
    lams = np.broadcast_to(lam, krylov.problem.c.shape)
    fits = [krylov.solve(lams[[target]], target) for target in range(len(lams))]
    params = krylov.problem.params(np.hstack([each.theta for each in fits]))
    digits = float(as_digits(np.max([each.error for each in fits])))
    status = "converged" if digits >= few_digits(params.coef) else "inaccurate"
    # The root of the Hessian's condition number, as for a factor, and from above.
    trace = float(krylov.diagonal.sum())
    least = float(lams.min())
    condition = math.sqrt(1 + trace / least) if least else math.inf
    return Solution(*params, lam, status, None, condition, digits, "krylov")


def lam_at_radius(krylov: Krylov, radius: float, target: int) -> float:
    """The multiplier, by Brent's method on log(lam). Each solution starts from the one before."""
    problem = krylov.problem
    d = np.asarray(problem.d)[:, None]
    v = np.zeros((len(problem.d), 1))

    @functools.cache
    def excess(log_lam: float) -> float:
        theta = krylov.improve(v, np.exp([log_lam]), target, TOLERANCE / 100).theta
        return float(norms(d * theta)[0] / radius - 1)

    floor = 2 * krylov.floor
    high = max(float(multiplier_bound(problem.y_norm[target], np.asarray(radius))), floor)
    for low in itertools.takewhile(lambda lam: lam >= floor > 0, high / 10.0 ** np.arange(1, 300)):
        if excess(np.log(low)) > 0:
            return float(
                np.exp(brentq(excess, np.log(low), np.log(10 * low), xtol=TOLERANCE / 100))
            )
    return 0.0

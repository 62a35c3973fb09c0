"""Whether a linear optimizer at a constant rate is stable in the mean square.

Noise makes errors, and errors make more noise. Let a covariance S of the error cause the noise N(S)
at every step, and let that build up to the covariance K(S)/batch_size. The run is stable when the
mean converges and the largest eigenvalue of K is below the batch size.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from jaxridge.descent.expectation.course import Quadratic
from jaxridge.descent.expectation.linear import PERIOD, if_linear
from jaxridge.descent.expectation.modes import Modes
from jaxridge.descent.expectation.noise import GradientNoise, work
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.schedule import Schedule
from jaxridge.numerics.arrays import Array
from jaxridge.problem.population.quadratic import ENDLESS
from jaxridge.support import progress

SLACK = 1e-12  # growth in a step that is rounding, as along a direction of no curvature
RTOL = 1e-7  # of a limit
USES = 200  # about how many products with K the search for a limit takes
LYAPUNOV = 2000  # what the small solves for one pair of directions add to each of those
DOUBLINGS = 64  # no useful limit is further than this from 1/M


class Stability:
    """Of the optimizers that run on one quadratic. A `step` is one matrix of a `Recurrence`."""

    def __init__(self, quadratic: Quadratic) -> None:
        self._radius: Callable[[np.ndarray, np.ndarray], float] | None = None  # of K
        if isinstance(quadratic, Modes):
            self.curvatures = np.asarray(quadratic.curvatures)
            self._radius = functools.partial(_radius_of_modes, np.asarray(quadratic.eigenvalues))
            return
        root = quadratic.gap.root
        self.curvatures = np.asarray(2 * (root**2).sum(axis=0))
        if quadratic.rows is not None:
            # The residuals add noise, but no more of it for a larger error.
            noise = GradientNoise.of(quadratic.rows[:, : root.shape[1]], USES)
            self._radius = functools.partial(_radius_on_rows, noise, itertools.count(1))

    def least_batch(self, step: np.ndarray) -> float:
        """The run is stable with any larger batch. Infinite if even the full batch diverges."""
        k, _ = step.shape
        gain = step[:, k]
        F = step[:, :k] + self.curvatures[:, None, None] * np.outer(gain, np.eye(k)[0])
        if not abs(np.linalg.eigvals(F)).max() <= 1 + SLACK / 4:
            return np.inf
        return 0.0 if self._radius is None else self._radius(F, gain)

    def limit(self, optimizer: Optimizer, like: Array, batch_size: float) -> float:
        """The constant rate at which an optimizer that `repeats` its step turns unstable."""

        def margin(rate: float) -> float:  # from 1, through 0 at the limit, to −1
            matrices = _at_constant_rate(optimizer, rate, like, 2)
            least = np.inf if matrices is None else self.least_batch(matrices[-1])
            return -1 if least == np.inf else 2 / (1 + least / batch_size) - 1

        rate = 1 / (self.curvatures.max() or 1)
        stable = margin(rate) > 0
        for _ in range(DOUBLINGS):
            before = rate
            rate *= 2 if stable else 0.5
            if (margin(rate) > 0) != stable:
                return scipy.optimize.brentq(margin, before, rate, xtol=RTOL * rate)
        return np.inf if stable else 0.0


def _stationary_covariance(first: np.ndarray, second: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """What noise of covariance 1 between two directions builds up to: a Lyapunov equation each."""
    size = len(gain) ** 2
    pairs = np.einsum("...ab,...cd->...acbd", first, second)
    pairs = pairs.reshape(*pairs.shape[:-4], size, size)
    return np.linalg.solve((1 + SLACK) * np.eye(size) - pairs, np.kron(gain, gain))[..., 0]


def _radius_on_rows(
    noise: GradientNoise, products: Iterator[int], F: np.ndarray, gain: np.ndarray
) -> float:
    p = len(F)
    stationary = _stationary_covariance(F[:, None], F, gain)

    def K(flat: np.ndarray) -> np.ndarray:
        progress.report("Testing stability", next(products), 0)
        S = flat.reshape(p, p)
        return (stationary * noise(S + S.T, p) / 2).ravel()

    first = K(np.eye(p).ravel())
    if p == 1 or not first.any():
        return float(first[0])
    operator = scipy.sparse.linalg.LinearOperator((p * p, p * p), K, dtype=float)
    values = scipy.sparse.linalg.eigs(
        operator, 1, v0=first, ncv=min(8, p * p), tol=RTOL, return_eigenvectors=False
    )
    progress.report("Testing stability", 0, 0)
    return float(abs(values[0]))


def _radius_of_modes(h: np.ndarray, F: np.ndarray, gain: np.ndarray) -> float:
    """K is diag(w) plus w·1ᵀ, so its largest eigenvalue μ solves Σ wᵢ/(μ − wᵢ) = 1."""
    w = 4 * h * abs(_stationary_covariance(F, F, gain)) * h
    if not (top := w.max()):
        return 0.0
    w /= top
    return top * scipy.optimize.brentq(lambda mu: (w / (mu - w)).sum() - 1, 1.5, 2 + w.sum())


def cost(n: int, p: int) -> float:
    """About how many operations a limit takes, on n rows of p unknowns."""
    if n == ENDLESS:
        return USES * LYAPUNOV * p
    return work(n, p, USES) + USES * LYAPUNOV * p**2


def repeats(optimizer: Optimizer, like: Array, steps: int) -> bool:
    """It is linear, takes a rate, and at a constant one makes the same step all through a run."""
    if optimizer.preset.tuning == "finished" or optimizer.fixed_rate:
        return False
    matrices = _at_constant_rate(optimizer, 1.0, like, max(steps, PERIOD))
    return matrices is not None and settled(matrices) <= 1


def _at_constant_rate(
    optimizer: Optimizer, rate: float, like: Array, steps: int
) -> np.ndarray | None:
    """The steps' matrices at a constant rate, on unknowns shaped `like` these, if it has any."""
    constant = replace(optimizer, rate=rate, schedule=Schedule())
    with jax.enable_x64(True):
        found = if_linear(jax.tree.map(np.float64, constant), np.ones_like(like), steps)
    return found and np.asarray(found.steps)


def settled(steps: np.ndarray) -> int:
    """The first of these matrices from which all are the same."""
    return int(np.flatnonzero((steps != steps[-1:]).any(axis=(1, 2))).max(initial=-1)) + 1

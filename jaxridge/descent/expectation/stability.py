"""Whether a linear optimizer at a constant rate is stable in the mean square.

Noise makes errors, and errors make more noise. Let a covariance S of the error cause the noise N(S)
at every step, and let that build up to the covariance K(S)/batch_size. The run is stable when the
mean converges and the largest eigenvalue of K is below the batch size.
"""

import itertools
from dataclasses import replace

import jax
import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from jaxridge.descent.expectation.linear import Recurrence, linearize
from jaxridge.descent.expectation.noise import GradientNoise, NoisyQuadratic, work
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.schedule import Schedule
from jaxridge.numerics.arrays import Array
from jaxridge.support import progress

SLACK = 1e-12  # growth in a step that is rounding, as along a direction of no curvature
RTOL = 1e-7  # of a limit
USES = 200  # about how many products with K the search for a limit takes
LYAPUNOV = 2000  # what the small solves for one pair of directions add to each of those
PERIOD = 32  # steps in which a wrapper such as lookahead shows that its steps differ
DOUBLINGS = 64  # no useful limit is further than this from 1/M


class Stability:
    """Of the optimizers that run on one quadratic. A `step` is one matrix of a `Recurrence`."""

    def __init__(self, quadratic: NoisyQuadratic) -> None:
        self.like = quadratic.centre[:, 0] if quadratic.centre.shape[1] == 1 else quadratic.centre
        self._products = itertools.count(1)
        root = quadratic.gap.root
        rows = quadratic.rows
        self.curvatures = np.asarray(2 * (root**2).sum(axis=0))
        # The residuals add noise, but no more of it for a larger error.
        self.noise = None if rows is None else GradientNoise.of(rows[:, : root.shape[1]], USES)

    def least_batch(self, step: np.ndarray) -> float:
        """The run is stable with any larger batch. Infinite if even the full batch diverges."""
        k, _ = step.shape
        p = len(self.curvatures)
        gain = step[:, k]
        F = step[:, :k] + self.curvatures[:, None, None] * np.outer(gain, np.eye(k)[0])
        if not abs(np.linalg.eigvals(F)).max() <= 1 + SLACK / 4:
            return np.inf
        if (noise := self.noise) is None:
            return 0.0
        # What noise of covariance 1 between two directions builds up to: a Lyapunov equation each.
        pairs = np.einsum("iab,jcd->ijacbd", F, F).reshape(p, p, k * k, k * k)
        lasting = np.linalg.solve((1 + SLACK) * np.eye(k * k) - pairs, np.kron(gain, gain))[..., 0]

        def K(flat: np.ndarray) -> np.ndarray:
            progress.report("Testing stability", next(self._products), 0)
            S = flat.reshape(p, p)
            return (lasting * noise(S + S.T, p) / 2).ravel()

        first = K(np.eye(p).ravel())
        if p == 1 or not first.any():
            return float(first[0])
        operator = scipy.sparse.linalg.LinearOperator((p * p, p * p), K, dtype=float)
        values = scipy.sparse.linalg.eigs(
            operator, 1, v0=first, ncv=min(8, p * p), tol=RTOL, return_eigenvectors=False
        )
        progress.report("Testing stability", 0, 0)
        return float(abs(values[0]))

    def limit(self, optimizer: Optimizer, batch_size: float) -> float:
        """The constant rate at which an optimizer that `repeats` its step turns unstable."""

        def margin(rate: float) -> float:  # from 1, through 0 at the limit, to −1
            least = self.least_batch(np.asarray(_held(optimizer, rate, self.like, 2).steps)[-1])
            return -1 if least == np.inf else 2 / (1 + least / batch_size) - 1

        rate = 1 / (self.curvatures.max() or 1)
        stable = margin(rate) > 0
        for _ in range(DOUBLINGS):
            rate, before = rate * (2 if stable else 0.5), rate
            if (margin(rate) > 0) != stable:
                return scipy.optimize.brentq(margin, before, rate, xtol=RTOL * rate)
        return np.inf if stable else 0.0


def cost(n: int, p: int) -> float:
    """About how many operations a limit takes, on n rows of p unknowns."""
    return min(work(n, p, USES, tabled=each) for each in (True, False)) + USES * LYAPUNOV * p**2


def repeats(optimizer: Optimizer, like: Array, steps: int) -> bool:
    """It is linear, takes a rate, and at a constant one makes the same step all through a run."""
    if optimizer.preset.tuning == "finished" or optimizer.fixed_rate:
        return False
    recurrence = _held(optimizer, 1.0, like, max(steps, PERIOD))
    return bool(recurrence.linear) and settled(np.asarray(recurrence.steps)) <= 1


def _held(optimizer: Optimizer, rate: float, like: Array, steps: int) -> Recurrence:
    """At a constant rate, on unknowns shaped `like` these."""
    held = replace(optimizer, rate=rate, schedule=Schedule())
    with jax.enable_x64(True):
        return linearize(jax.tree.map(np.float64, held), np.ones_like(like), steps)


def settled(steps: np.ndarray) -> int:
    """The first of these matrices from which all are the same."""
    return int(np.flatnonzero((steps != steps[-1:]).any(axis=(1, 2))).max(initial=-1)) + 1

"""A summary and a model, posed as one least-squares problem.

    J(θ) = ‖Aθ − z‖² + c + lam·‖Lθ‖²,  where θ = w − w₀

Weights, standardising, penalty factors, the prior and the intercept all end here, so the solvers
know none of them. θ has a column for each target.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    Scalar,
    T,
    cached_on_host,
    epsilon,
    is_traced,
    namespace,
    nonzero,
    norms,
)
from jaxridge.numerics.double import Double
from jaxridge.problem.data.null import Null
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Penalty, penalty_of, prior_of
from jaxridge.problem.objective import Params, objective

CANCELLATION = 1e3  # predictions whose terms cancel by this factor are summed in double-double


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    A: Array
    z: Array
    c: Array
    penalty: Penalty
    # What was subtracted from [X | y]: the mean, in two parts, or 0.
    origin: Array
    shift: Array
    centred: bool = field(metadata=STATIC)  # centring has eliminated the intercept
    ones: bool = field(metadata=STATIC)  # the intercept is θ's last row
    squared: bool = field(metadata=STATIC)  # A came through a Gram product
    prior: Array | None = None  # w₀, (features, targets); None stands for 0
    null: Null | None = None  # A·null.vectors = 0. None if none were looked for
    noise: Array | None = None  # the length of any error in each of A's columns, besides rounding
    polynomials: Array | None = None  # `Features.chebyshev`, for training

    @property
    def d(self) -> Array:
        return self.penalty.lengths

    @property
    def free(self) -> tuple[int, ...]:
        return self.penalty.free

    @property
    def mean(self) -> Double:
        return Double.of(self.origin) + self.shift

    @property
    def dense(self) -> bool:
        """Otherwise A is an operator, with only `shape`, `lengths`, A @ V and A.T @ R."""
        return isinstance(self.A, Array)

    @cached_on_host
    def lengths(self) -> Array:
        """Of A's columns."""
        return norms(self.A) if self.dense else self.A.lengths  # type: ignore[union-attr]

    @property
    def n_features(self) -> int:
        return self.A.shape[1] - self.ones

    @property
    def wide(self) -> bool:
        return self.A.shape[0] + self.penalty.n_free < self.A.shape[1]

    @cached_on_host
    def y_norm(self) -> Array:
        """For each target, the root of J at θ = 0."""
        lengths = norms(self.z)
        xp = namespace(lengths, self.c)
        return norms(xp.stack([lengths, xp.sqrt(self.c)]))

    @property
    def spread(self) -> Array:
        """For each target, the root of the MSE at w = 0: `y_norm`, but for the prior."""
        if self.prior is None:
            return self.y_norm
        return replace(self, z=self.z + self.A @ self.unshifted(0.0)).y_norm

    def unshifted(self, theta: Array | float) -> Array:
        """θ + w₀, in θ's shape."""
        assert self.prior is not None
        return theta + namespace(self.prior).pad(self.prior, [(0, int(self.ones)), (0, 0)])

    def magnification(self, theta: Array) -> Scalar:
        """How much larger an error is beside w than beside θ, where a far prior cancels in w."""
        if self.prior is None:
            return 1.0
        xp = namespace(theta)
        w = self.unshifted(theta)
        sizes = self.lengths[:, None]
        plain = norms(theta) / xp.maximum(norms(w), epsilon(w) * nonzero(norms(theta)))
        fitted = norms(sizes * theta) / nonzero(xp.maximum(norms(sizes * w), self.spread))
        return xp.maximum(xp.maximum(plain, fitted).max(), 1)

    def loss(self, theta: Array, lam: Scalar) -> Array:
        return objective(self.A @ theta - self.z, self.penalty, theta, lam) + self.c

    def radius(self, theta: Array) -> Array:
        """The norm that the penalty squares and the constraint bounds."""
        return norms(self.penalty @ theta)

    def cancels(self, theta: Array) -> bool:
        """Whether the terms of a prediction are so large that float64 would lose its digits."""
        mean = np.abs(self.origin + self.shift)[: self.n_features]
        sizes = np.array(self.lengths)
        sizes[: len(mean)] += mean
        level = np.hypot(self.spread, (self.origin + self.shift)[len(mean) :])
        return bool((norms(sizes[:, None] * theta) > CANCELLATION * level).any())

    def targets(self, index: Array) -> Problem:
        """The problem of some of the targets."""
        xp = namespace(self.z)
        p = self.n_features
        origin, shift = (xp.concatenate([v[:p], v[p:][index]]) for v in (self.origin, self.shift))
        prior = None if self.prior is None else self.prior[:, index]
        z = self.z[:, index]
        c = self.c[index]
        return replace(self, z=z, c=c, origin=origin, shift=shift, prior=prior)

    def theta(self, params: Params) -> Array:
        """The inverse of `params`, for one solution."""
        coef, intercept = params
        theta = coef.T if self.prior is None else coef.T - self.prior
        return namespace(theta).vstack([theta, intercept]) if self.ones else theta

    def params(self, theta: Array) -> Params:
        """Coefficients (…, targets, p) and intercepts (…, targets) from θ (…, p, targets)."""
        p = self.n_features
        coef = theta[..., :p, :].swapaxes(-1, -2)
        if self.prior is not None:
            coef = coef + namespace(coef, self.prior).broadcast_to(self.prior.T, coef.shape)
        if self.ones:
            return Params(coef, theta[..., p, :])
        mean = self.origin + self.shift
        slope = coef @ mean[:p]
        return Params(coef, mean[p:].reshape((1,) * (slope.ndim - 1) + (-1,)) - slope)

    def rows(self, F: Array, Y: Array) -> tuple[Array, Array]:
        """Features and targets as rows of this problem: the residuals are rows·θ − targets."""
        xp = namespace(F)
        p = self.n_features
        F = F - self.origin[None, :p]
        F -= self.shift[None, :p]
        Y = Y - self.origin[None, p:] - self.shift[None, p:]
        if self.prior is not None:
            Y -= F @ self.prior
        return xp.hstack([F, xp.ones_like(F[:, :1])]) if self.ones else F, Y

    def on(self, A: Array, y: Array, c: Array) -> Self:
        """The same unknowns and penalty, with the error ‖Aw − y‖² + c."""
        z = y if self.prior is None else y - A @ self.unshifted(0.0)
        return replace(self, A=A, z=z, c=c, null=None, noise=None)

    def with_rows(self, summary: Summary) -> Problem:
        """The same, with the error taken on another summary's rows."""
        xp = namespace(summary.R)
        p = summary.R.shape[1]
        mean = (summary.origin - self.origin) + (summary.shift - self.shift)
        A = xp.vstack([summary.R, mean[:p]])
        if self.ones:
            A = xp.hstack([A, (xp.arange(len(A)) == len(A) - 1).astype(A.dtype)[:, None]])
        return self.on(A, xp.vstack([summary.z, mean[p:]]), summary.c)


def cached_per_problem(function: Callable[[Problem], T]) -> Callable[[Problem], T]:
    """Keep the result for as long as its problem lives. A traced one must not be kept."""
    known: WeakKeyDictionary[Problem, T] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(problem: Problem) -> T:
        if is_traced(problem.A):
            return function(problem)
        if problem not in known:
            known[problem] = function(problem)
        return known[problem]

    return remembered


def without_rows(
    model: Model, origin: Array, shift: Array, deviation: Array, *, centring: bool = True
) -> Problem:
    """The unknowns, the penalty and the prior, which every kind of design then gives its rows.

    This alone decides how the intercept enters. A free one is eliminated by centring, unless
    `centring` is False. Any other is θ's last row, with a column of ones.

    Args:
        origin: With `shift`, the mean of [features | targets].
        deviation: Of each feature. It is read only if the model standardises.
    """
    xp = namespace(origin, deviation)
    p = len(deviation)
    centred = centring and model.free_intercept
    ones = model.fit_intercept and not centred
    penalty = penalty_of(model, deviation)
    if ones:
        penalty = penalty.with_intercept(model.penalize_intercept)
    if not centred:
        origin = shift = xp.zeros_like(origin)
    c = xp.zeros_like(origin[p:])
    A = xp.zeros((0, p + ones), c.dtype)
    prior = prior_of(model, p, c)
    return Problem(A, c[None][:0], c, penalty, origin, shift, centred, ones, False, prior)


def pose(
    summary: Summary, model: Model, *, centring: bool = True, deviation: Array | None = None
) -> Problem:
    """A `deviation` takes the place of the summary's own, where the model standardises."""
    xp = namespace(summary.origin)
    if deviation is None and model.standardize:
        deviation = summary.deviation
    if deviation is None:
        deviation = xp.ones(summary.R.shape[1], summary.R.dtype)
    problem = without_rows(model, summary.origin, summary.shift, deviation, centring=centring)
    if problem.centred:
        problem = problem.on(summary.R, summary.z, summary.c)
    else:
        problem = problem.with_rows(summary)
    null = summary.null
    if null is not None and not problem.ones:
        null = null.without_constant(centred=problem.centred)
    noise = None if summary.noise is None else xp.pad(summary.noise, (0, int(problem.ones)))
    return replace(problem, squared=summary.squared, null=null, noise=noise)

"""From traced rows to a summary, with the rounding errors that the rule for rank must allow for."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxridge.numerics.arrays import Array, Scalar, constant, epsilon, namespace, nonzero
from jaxridge.numerics.control import unless
from jaxridge.problem import rank
from jaxridge.problem.data.rows import Rows
from jaxridge.problem.data.sources import MARGIN
from jaxridge.problem.data.summary import MAX_WIDE, Summary, centre
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import deviations
from jaxridge.problem.quadratic import Problem, pose


def input_roundoff(X: ArrayLike, rows: Rows) -> float:
    """Of the dtype that X came in, or of the one that its `rows` have now, whichever is coarser."""
    return max(rank.roundoff(getattr(X, "dtype", float)), rank.roundoff(rows.X.dtype))


def shares(rows: Rows) -> Array:
    """Each row's share of the weight. All are NaN if one is negative, or the sum overflows."""
    xp = namespace(rows.Y)
    if rows.weight is None:
        # Without the barrier, XLA would spend minutes folding sums over a million numbers.
        equal = xp.full(len(rows.Y), 1 / len(rows.Y), rows.Y.dtype)
        return jax.lax.optimization_barrier(equal) if xp is jnp else equal
    total = rows.weight.sum()
    overflows = total > 1 / xp.finfo(total.dtype).tiny  # every share would come out as 0
    return xp.where((rows.weight.min() < 0) | overflows, xp.nan, rows.weight / total)


def uncertainty(F: Array, share: Array, roundoff: float, degree: int = 1) -> Array:
    """`rank.uncertainty` of each feature, in the rows that count, for monomials up to `degree`."""
    return degree * rank.uncertainty(
        namespace(F).where(share[:, None] > 0, constant(F), 0), roundoff
    )


def extremes(F: Array, share: Array) -> Array:
    """Each column's least and greatest value, in the rows that count."""
    xp = namespace(F)
    counted = share[:, None] > 0
    least = xp.where(counted, F, xp.inf).min(axis=0)
    return xp.stack([least, xp.where(counted, F, -xp.inf).max(axis=0)])


def scales(F: Array, share: Array, roundoff: float, model: Model) -> Array:
    """The deviations that `model` standardises by. A constant's rounding errors are none."""
    xp = namespace(F)
    if not model.standardize:
        return xp.ones(F.shape[1], F.dtype)
    relative = uncertainty(F, share, roundoff, model.degree)
    return xp.where(
        rank.is_constant(extremes(constant(F), share), relative), 0, deviations(F, share)
    )


def cancellation(X: Array, share: Array, features: Features) -> Scalar:
    """The rounding of a monomial if that can hide a real direction, and otherwise 0.

    Far from 0, the part of xᵈ that lower powers leave is about (deviation / mean)ᵈ⁻¹ of its length.
    """
    xp = namespace(X)
    if features.linear:
        return 0.0
    ends = extremes(constant(X)[:, : X.shape[1] - features.passthrough], share)
    ratio = xp.ptp(ends, axis=0) / nonzero(xp.abs(ends).max(axis=0)) / MARGIN
    varies = ~rank.is_constant(ends, rank.uncertainty(ends, rank.roundoff(X.dtype)))
    cancels = ratio ** (features.degree - 1) < rank.tolerance(X) * features.degree
    return epsilon(X) * xp.any(varies & cancels).astype(X.dtype)


def missed(problem: Problem, lam: Scalar, lost: Array) -> Array:
    """θ's relative error if a real direction is as long as `lost` says for each column.

    Only the penalty then holds that direction down.
    """
    xp = namespace(lost)
    lengths, d, lam = constant((problem.lengths, problem.d, lam))
    is_feature = xp.arange(len(d)) < problem.n_features
    return xp.where(is_feature & (lost > 0), lost / d * (lengths / d) / lam, 0).max()


def evidence(count: Scalar, roundoff: Scalar, model: Model, summed: Scalar = 0.0) -> rank.Evidence:
    """What float64 rounds away is no measurement, so only narrower rows are counted."""
    xp = namespace(count)
    narrow = roundoff > rank.roundoff(jnp.float64)
    return rank.Evidence(xp.where(narrow, count, 0), summed, not model.features.linear)


def summarize(F: Array, Y: Array, share: Array, relative: Array) -> Summary:
    """`relative` is the uncertainty of each feature."""
    summary = centre(F, Y, share).compress()
    mean = (summary.origin + summary.shift)[: len(relative)]
    return replace(summary, noise=relative * namespace(F).hypot(summary.deviation, mean))


def pose_for_training(
    rows: Rows, model: Model, roundoff: float, *, centring: bool
) -> tuple[Problem, Array]:
    """The problem under the rule for rank, differentiable in the rows.

    The second result is, for each column, the length of a part that may or may not be real.
    """
    xp = namespace(rows.X)
    share = shares(rows)
    F = model.features.expand(rows.X)
    summary = centre(F, rows.Y, rows.weight).compress()
    problem = pose(summary, model, centring=centring, deviation=scales(F, share, roundoff, model))
    fixed, summary = constant((problem, summary))
    hidden = cancellation(rows.X, share, model.features) * fixed.lengths
    k, p = summary.R.shape
    if k == 0 or (k < p and p > MAX_WIDE):  # as on the host, very wide rows are taken as given
        return problem, hidden
    sizes = xp.hypot(summary.deviation, (summary.origin + summary.shift)[:p])
    noise = xp.pad(uncertainty(F, share, roundoff, model.degree) * sizes, (0, int(problem.ones)))
    known = evidence((share > 0).sum(dtype=F.dtype), roundoff, model)

    def correction() -> tuple[Array, Array]:
        found = rank.dependencies(fixed.A, fixed.z, fixed.c, noise, known)
        columns = xp.eye(len(noise), dtype=F.dtype)[found.null.dependent]
        vectors = found.null.vectors.astype(F.dtype)
        return fixed.A @ vectors @ columns, xp.where(found.doubtful, found.noise, 0)

    if len(fixed.A) < len(noise):
        change, lost = correction()
    else:
        plain = rank.is_plainly_full(fixed.A, noise, known)
        nothing: tuple[Array, Array] = 0 * fixed.A, 0 * noise
        change, lost = unless(plain, nothing, correction)
    return replace(problem, A=problem.A - change), xp.maximum(hidden, lost)

"""All that ridge needs of the rows so far, in arrays of fixed shape: a carry for `lax.scan`.

The scatter of two sets of rows together is the scatter within each, plus that of their two means
(Chan, Golub and LeVeque, 1979). So a batch is centred on its own mean, and a large mean costs no
digits. The sums are compensated, so many batches cost none either.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact.pure.objective import Objective, mean_in_two_parts
from jaxridge.exact.pure.path import PurePath, checked_lams, path_of
from jaxridge.exact.pure.result import PureSolution
from jaxridge.exact.pure.running import Compensated, Factors, ScatterFactor
from jaxridge.exact.pure.solve import lam_or_radius, solution_of
from jaxridge.numerics.arrays import (
    STATIC,
    Array,
    constant,
    diagonal,
    epsilon,
    full_precision,
    nonzero,
)
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import varying_alike, with_value
from jaxridge.numerics.gram import normal_products
from jaxridge.numerics.mesh import partitioned
from jaxridge.problem import rank, traced
from jaxridge.problem.data.names import resolve_for_array
from jaxridge.problem.data.rows import Rows, traceable
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model, ModelKeywords
from jaxridge.problem.quadratic import pose
from jaxridge.support import checks
from jaxridge.support.labels import Columns
from jaxridge.support.pickling import Portable


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Statistics(Portable):
    """Rows that were taken a batch at a time. Make one with `Statistics.empty`.

    >>> first = Statistics.empty(1).update(jnp.array([[-1.0]]), jnp.array([0.0]))
    >>> fit = first.update(jnp.array([[1.0]]), jnp.array([4.0])).solve(1.0)
    >>> round(float(fit.coef[0]), 4), round(float(fit.intercept), 4), fit.status
    (1.0, 2.0, converged)
    """

    _weight: Compensated
    _count: Compensated  # of the rows with a weight above 0
    # The mean of [X | y] is origin + shift. The origin is the first batch's, and stays.
    _origin: Array
    _shift: Compensated
    # Xᵀ[X | y], centred. Beside a factor it is 0, and only carries the derivatives, which a
    # singular factor does not have.
    _products: Compensated
    _factor: Factors | None
    _squares: Compensated  # of the centred [X | y], summed apart as a check on the rest
    # For the rule for rank: the least and greatest values of [X | y], and each input's uncertainty.
    _range: Array
    _uncertainty: Array
    _roundoff: Array
    _flat: bool = field(metadata=STATIC)  # y is 1-D
    _columns: Columns = field(metadata=STATIC, default=Columns())

    @staticmethod
    def empty(
        n_inputs: int,
        n_targets: int | None = None,
        *,
        dtype: DTypeLike = jnp.float32,
        method: Literal["qr", "gram"] = "qr",
    ) -> Statistics:
        """The statistics of no rows.

        Args:
            n_inputs: The number of X's columns.
            n_targets: The number of y's columns, or None if y has one axis.
            dtype: Of the sums and the results: float32, or float64 if JAX has that enabled.
            method: "gram" sums XᵀX, which is fast. "qr" updates a triangular factor, which keeps
                more digits and solves singular problems.
        """
        p = checks.integer("n_inputs", n_inputs, minimum=1)
        k = 1 if n_targets is None else checks.integer("n_targets", n_targets, minimum=1)
        checks.choice("method", method, ["qr", "gram"])
        if jnp.dtype(dtype) not in (jnp.float32, jax.dtypes.canonicalize_dtype(jnp.float64)):
            raise ValueError(
                "dtype must be float32, or float64 if JAX has that enabled, not "
                f"{jnp.dtype(dtype)}. Batches may come in any dtype."
            )
        checks.fits_in_memory(3 * p * (p + k), f"Statistics of {p:,} inputs", "Use exact.solve.")
        zeros = partial(jnp.zeros, dtype=dtype)

        def nothing(*shape: int) -> Compensated:
            return Compensated(zeros(shape), zeros(shape))

        none = ScatterFactor(zeros((p, p)), zeros((p, k)), zeros(k))
        factors = Factors(none, jax.tree.map(jnp.copy, none), jnp.zeros((), jnp.int32))
        return Statistics(
            _weight=nothing(),
            _count=nothing(),
            _origin=zeros(p + k),
            _shift=nothing(p + k),
            _products=nothing(p, p + k),
            _factor=factors if method == "qr" else None,
            _squares=nothing(p + k),
            _range=jnp.stack([zeros(p + k) + jnp.inf, zeros(p + k) - jnp.inf]),
            _uncertainty=zeros(p),
            _roundoff=zeros(()) + rank.roundoff(jnp.dtype(dtype)),
            _flat=n_targets is None,
        )

    @full_precision
    def update(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Statistics:
        """With one more batch of rows. A weight of 0 leaves a row out, as padding needs.

        Args:
            X: The inputs, (rows, inputs), in any real dtype.
            y: The targets, (rows,) or (rows, targets), as `empty` was told.
            sample_weight: One weight for each row.
        """
        dtype = self._origin.dtype
        rows, flat = traceable(X, y, sample_weight, dtype=dtype)
        if (rows.X.shape[1], rows.Y.shape[1], flat) != self._shape:
            p, k, _ = self._shape
            raise ValueError(
                f"X must be (rows, {p}) and y {'(rows,)' if self._flat else f'(rows, {k})'}, as "
                f"Statistics.empty was told. Their shapes are {jnp.shape(X)} and {jnp.shape(y)}."
            )
        updated = partitioned(partial(_update, roundoff=traced.input_roundoff(X, rows)), self, rows)
        return replace(updated, _columns=self._columns.merge(Columns.of(X, y)))

    @full_precision
    def merge(self, other: Statistics) -> Statistics:
        """The statistics of the rows of both.

        Args:
            other: Of other rows, begun by the same call of `empty`.
        """
        if not isinstance(other, Statistics) or repr(self) != repr(other):
            raise ValueError(f"{self!r} can only be merged with its like, not with {other!r}.")
        return replace(_merge(self, other), _columns=self._columns.merge(other._columns))

    @full_precision
    def solve(
        self,
        lam: ArrayLike | None = None,
        *,
        radius: ArrayLike | None = None,
        **options: Unpack[ModelKeywords],
    ) -> PureSolution:
        """What `exact.solve` gives on all the rows.

        Args:
            lam: The weight of the penalty: one number, or one for each target.
            radius: In place of lam, the bound on ‖L(w − w₀)‖.
            **options: The model options, at degree 1.
        """
        given = lam_or_radius(lam, radius, self._shape[1], self._origin.dtype)
        source = self._source(options)
        return solution_of(source, given, self._method, self._columns, constrained=lam is None)

    @full_precision
    def path(self, lams: ArrayLike, **options: Unpack[ModelKeywords]) -> PurePath:
        """What `exact.path` gives on all the rows, but that `cv_error` is GCV.

        Args:
            lams: The weights of the penalty, (lams,).
            **options: The model options, at degree 1.
        """
        lams = checked_lams(lams, self._origin.dtype)
        return path_of(self._source(options), lams, self._method, self._columns)

    def __repr__(self) -> str:
        p, k, flat = self._shape
        dtype = self._origin.dtype
        return f"Statistics({p}, {None if flat else k}, dtype={dtype}, method={self._method!r})"

    @property
    def _shape(self) -> tuple[int, int, bool]:
        p = self._uncertainty.shape[-1]
        return p, self._origin.shape[-1] - p, self._flat

    @property
    def _method(self) -> Literal["qr", "gram"]:
        return "gram" if self._factor is None else "qr"

    def _source(self, options: ModelKeywords) -> _Summed:
        model = resolve_for_array(Model.of(**options), *self._shape[:2])
        if not model.features.linear:
            raise ValueError("Statistics hold degree 1 alone. Expand each batch before `update`.")
        return _Summed(self, model)


class _Summed(NamedTuple):
    """A `Observations`."""

    statistics: Statistics
    model: Model

    @property
    def flat(self) -> bool:
        return self.statistics._flat

    def objective(self, *, residuals: bool = False) -> Objective:
        return _objective(*self)

    def unweighted(self) -> _Summed:
        return self


@compiled
def _update(statistics: Statistics, rows: Rows, *, roundoff: float) -> Statistics:
    X, Y, weight = rows
    n = jnp.asarray(len(X), X.dtype)
    total = n if weight is None else weight.sum()
    share = (
        traced.shares(rows)
        if weight is None
        else jnp.where(weight < 0, jnp.nan, weight) / nonzero(total)
    )
    x_origin, x_shift = mean_in_two_parts(X, share, uniform=weight is None)
    y_origin, y_shift = mean_in_two_parts(Y, share, uniform=weight is None)
    A = X - x_origin[None] - x_shift[None]
    z = Y - y_origin[None] - y_shift[None]
    weights = jnp.ones((), X.dtype) if weight is None else weight[:, None]
    products: Array = jnp.hstack(normal_products(A, weights, z))
    factor = None
    if statistics._factor is not None:
        products = with_value(jnp.zeros_like(products), products)
        root = jnp.sqrt(weights)
        none = ScatterFactor(A[:0], z[:0], jnp.zeros_like(y_origin))
        factor = constant(
            Factors(none, ScatterFactor(root * A, root * z, none.c), statistics._factor.n)
        )

    def exactly(value: Array) -> Compensated:
        return Compensated(value, jnp.zeros_like(value))

    batch = Statistics(
        _weight=exactly(total),
        _count=exactly(n if weight is None else (weight > 0).sum(dtype=X.dtype)),
        _origin=jnp.concatenate([x_origin, y_origin]),
        _shift=exactly(jnp.concatenate([x_shift, y_shift])),
        _products=exactly(products),
        _factor=factor,
        _squares=exactly(jnp.concatenate([(weights * M * M).sum(axis=0) for M in (A, z)])),
        _range=jnp.hstack([traced.extremes(constant(M), share) for M in (X, Y)]),
        _uncertainty=traced.uncertainty(X, share, roundoff),
        _roundoff=jnp.asarray(roundoff, X.dtype),
        _flat=statistics._flat,
    )
    return _merge(statistics, batch)


@jax.jit
def _merge(first: Statistics, second: Statistics) -> Statistics:
    p = first._shape[0]
    weight = first._weight.plus(second._weight.total)
    share = second._weight.total / nonzero(weight.total)
    origin = jnp.where(first._weight.total > 0, first._origin, second._origin)
    gap = (second._origin - origin) + (second._shift.total - first._shift.total)
    between = first._weight.total * share
    products = between * jnp.outer(gap[:p], gap)
    factor = None
    if first._factor is not None and second._factor is not None:
        products = with_value(jnp.zeros_like(products), products)
        row = constant(jnp.sqrt(between) * gap[None])
        means = ScatterFactor(row[:, :p], row[:, p:], jnp.zeros_like(row[0, p:]))
        factor = first._factor.plus(second._factor.old, second._factor.recent, means)
    least = jnp.minimum(first._range[0], second._range[0])
    greatest = jnp.maximum(first._range[1], second._range[1])
    return Statistics(
        _weight=weight,
        _count=first._count.plus(second._count.total),
        _origin=origin,
        _shift=first._shift.plus(share * gap),
        _products=first._products.plus(second._products.total + products),
        _factor=factor,
        _squares=first._squares.plus(second._squares.total + between * gap**2),
        _range=jnp.stack([least, greatest]),
        _uncertainty=jnp.maximum(first._uncertainty, second._uncertainty),
        _roundoff=jnp.maximum(first._roundoff, second._roundoff),
        _flat=first._flat,
    )


def _objective(statistics: Statistics, model: Model) -> Objective:
    p = statistics._shape[0]
    weight = statistics._weight.total
    origin = statistics._origin
    shift = statistics._shift.total
    products = statistics._products.total / weight
    squares = statistics._squares.total / weight
    if statistics._factor is None:
        R = products[:0, :p]
        z = products[:0, p:]
        c = squares[p:]
    else:
        factor = statistics._factor.whole()
        R = factor.R / jnp.sqrt(constant(weight))
        z = factor.z / jnp.sqrt(constant(weight))
        c = with_value(factor.c / weight, squares[p:])
        # The factor's scatter is over the weight too, and that has a derivative.
        slope = constant(weight) / weight - 1
        products += with_value(0 * products, slope * (R.T @ jnp.hstack([R, z])))
    # The mean is rounded, which must leave nothing of a column that is constant.
    varies = statistics._range[1] > statistics._range[0]
    R = jnp.where(varies[None, :p], R, 0)
    if model.standardize:
        products = jnp.where(varies[:p, None], products, 0)
    summed = (jnp.hstack([R, z]) ** 2).sum(axis=0) + jnp.concatenate([diagonal(products[:, :p]), c])
    # Each row's term may underflow, in the check as in the sums.
    underflow = jnp.finfo(R.dtype).tiny * statistics._count.total / statistics._squares.total
    drift = constant(jnp.where(varies, jnp.abs(summed / nonzero(squares) - 1) + underflow, 0))
    precision = jnp.clip(drift.max(), epsilon(R), 1)
    uncertainty = statistics._uncertainty
    variance = jnp.where(rank.is_constant(statistics._range[:, :p], uncertainty), 0, squares[:p])
    deviation = jnp.where(variance > 0, jnp.sqrt(nonzero(variance)), 0)
    noise = constant(uncertainty * jnp.hypot(jnp.sqrt(squares[:p]), (origin + shift)[:p]))
    summary = Summary(weight, 1, origin, shift, R, z, c, noise=noise)
    problem = pose(summary, model, deviation=deviation)
    compressed = constant(problem)
    G = products[:, :p]
    g = products[:, p:]
    if problem.prior is not None:
        c += (problem.prior * (G @ problem.prior - 2 * g)).sum(axis=0)
        g -= G @ problem.prior
    ones = (0, int(problem.ones))
    return Objective(
        *varying_alike((replace(problem, c=c), jnp.ones((), R.dtype))),
        constant(jnp.pad(problem.origin[:p], ones)),
        statistics._roundoff,
        lambda: compressed,
        lambda: jnp.pad(uncertainty, ones),
        statistics._count.total,
        traced.evidence(statistics._count.total, statistics._roundoff, model, precision),
        jnp.hstack([jnp.pad(G, [ones, ones]), jnp.pad(g, [ones, (0, 0)])]),
    )

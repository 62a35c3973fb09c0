"""The closed form at many lams, from one decomposition, as a pure JAX function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxridge.exact.method import Method
from jaxridge.exact.pure.arguments import (
    Arguments,
    Observations,
    by_method,
    checked_method,
    checked_numbers,
)
from jaxridge.exact.pure.result import Deferred, TracedMethod, method_name, on_demand, status_of
from jaxridge.exact.pure.spectrum import Decomposition, Smoother, decomposed
from jaxridge.numerics.arrays import STATIC, Array, constant, full_precision
from jaxridge.numerics.compiled import compiled
from jaxridge.numerics.control import nan_unless
from jaxridge.numerics.mesh import partitioned
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import ModelKeywords
from jaxridge.problem.objective import Params, predictions
from jaxridge.support import checks
from jaxridge.support.labels import Columns
from jaxridge.support.pickling import Portable
from jaxridge.support.status import Status


@jax.tree_util.register_dataclass
@on_demand("df", "cv_error")
@dataclass(frozen=True)
class PurePath(Portable):
    """What `exact.path` returns. Each array has an axis for the lams first, in the order given."""

    lams: Array
    coefs: Array
    intercepts: Array
    df: Array  # the effective number of coefficients, without a free intercept
    cv_error: Array  # infinite where rounding leaves nothing of it
    digits: Array
    status: Status
    _by_qr: Array = field(repr=False)
    _features: Features = field(repr=False, metadata=STATIC)
    _flat: bool = field(repr=False, metadata=STATIC)  # y was 1-D
    _columns: Columns = field(repr=False, metadata=STATIC, default=Columns())

    @property
    def method(self) -> str | np.ndarray | TracedMethod:
        """Which ran: "gram" or "qr"."""
        return method_name(self._by_qr)

    def predict(self, X: ArrayLike) -> jax.Array:
        """For each lam, one prediction for each row of `X`."""
        params = Params(self.coefs, self.intercepts)
        return predictions(params, X, self._features, self._columns, flat=self._flat)


class Along(NamedTuple):
    path: PurePath  # still without its scores
    spectrum: Decomposition  # that they need

    @property
    def digits(self) -> Array:
        return self.path.digits


@full_precision
def path(
    X: ArrayLike,
    y: ArrayLike,
    lams: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    method: Method = "auto",
    **options: Unpack[ModelKeywords],
) -> PurePath:
    """The solution, its degrees of freedom and its leave-one-out error, at each of `lams`.

    It is differentiable in every array that it takes. Under jit, what is not read is not computed.

    Args:
        X: The inputs, (rows, inputs).
        y: The targets, (rows,) or (rows, targets). The error is averaged over them.
        lams: The weights of the penalty, (lams,).
        sample_weight: One weight for each row.
        method: "gram" takes the eigenvectors of the Gram matrix, and "qr" an SVD after a QR. "auto"
            takes "gram" if that leaves digits to spare at every lam.
        **options: The model options, which set the features, L and w₀.

    >>> found = path(jnp.array([[-1.0], [1.0]]), jnp.array([0.0, 4.0]), jnp.array([1.0, 3.0]))
    >>> [round(float(w), 4) for w in found.coefs[:, 0]], [round(float(df), 4) for df in found.df]
    ([1.0, 0.5], [0.5, 0.25])
    """
    source = Arguments.of(X, y, sample_weight, options)
    lams = checked_lams(lams, source.rows.X.dtype)
    _check_size("A path", source.rows.n_rows, lams, held=source.rows.Y.shape[1])
    return path_of(source, lams, checked_method(method), Columns.of(X, y))


def path_of(source: Observations, lams: Array, method: Method, columns: Columns) -> PurePath:
    found, spectrum = by_method(_path, method, source, lams)

    def score(name: str) -> Array:
        valid = jnp.asarray(found.status != "invalid_input")
        return partitioned(partial(_score, name=name), source, lams, spectrum, valid)

    scores = {name: Deferred(partial(score, name)) for name in ("df", "cv_error")}
    return replace(found, _columns=columns, **scores)  # type: ignore[arg-type]


def _check_size(what: str, n_rows: int, lams: Array, held: int) -> None:
    """All the lams are solved at once, and each holds this many values for every row."""
    what += f" on {n_rows:,} rows at {len(lams):,} lams"
    remedy = "Use fewer lams, or exact.Statistics, whose path needs no rows."
    checks.fits_in_memory(n_rows * len(lams) * held, what, remedy)


def checked_lams(lams: ArrayLike, dtype: DTypeLike) -> Array:
    found = checked_numbers("lams", lams, dtype)
    if found.ndim != 1 or found.size == 0:
        raise ValueError(f"lams must have one axis, and not be empty. Its shape is {found.shape}.")
    return found


@compiled
@full_precision
def _score(
    source: Observations, lams: Array, spectrum: Decomposition, valid: Array, *, name: str
) -> Array:
    J = source.objective(residuals=True)
    smoother = Smoother(J, spectrum)
    if name == "df":
        return _at_each(smoother.df, lams, valid)
    if J.products is not None:  # the rows are gone
        return _at_each(smoother.gcv, lams, valid)
    n_rows, targets = J.problem.z.shape
    shrinkages = len(spectrum.data) if J.share.ndim else 0  # with weights, each row has its own
    _check_size("Leave-one-out", n_rows, lams, held=targets + 2 + shrinkages)
    return _at_each(smoother.leave_one_out, lams, valid)


@compiled
def _path(source: Observations, lams: Array, *, method: Method) -> Along:
    J = source.objective(residuals=True)
    model = source.model
    flat = source.flat
    admissible = (lams >= 0) & jnp.isfinite(lams)
    stand_in = jnp.max(jnp.where(admissible, lams, 0))
    spectrum, digits, by_qr = decomposed(
        J, constant(jnp.where(admissible, lams, stand_in)), model, method
    )
    digits = jnp.where(admissible, digits, jnp.nan)
    thetas = _at_each(Smoother(J, spectrum).minimiser, lams, jnp.isfinite(digits))
    coefs, intercepts = J.problem.params(thetas)
    found = PurePath(
        lams=lams,
        coefs=coefs[:, 0] if flat else coefs,
        intercepts=intercepts[:, 0] if flat else intercepts,
        df=lams,
        cv_error=lams,
        digits=jnp.fmax(digits, 0),
        status=status_of(digits),
        _by_qr=by_qr,
        _features=model.features,
        _flat=flat,
    )
    return Along(found, spectrum)


def _at_each(function: Callable[[Array], Array], lams: Array, valid: Array) -> Array:
    """NaN where the input is not valid."""
    return jax.vmap(lambda lam, valid: nan_unless(valid, function(lam)))(lams, valid)

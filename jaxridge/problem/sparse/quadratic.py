"""Sparse rows and a model, posed as the same least-squares problem as a summary is.

Here A has a row for each row of the data, and offers nothing but products.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxridge.numerics.arrays import Array, hosted
from jaxridge.problem import rank
from jaxridge.problem.data.noise import feature_uncertainty, input_roundoff
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Diagonal
from jaxridge.problem.quadratic import Problem, pose, without_rows
from jaxridge.problem.sparse.design import SparseDesign, column_moments, moved
from jaxridge.problem.sparse.features import expand
from jaxridge.support import checks


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SparseProblem(Problem):
    A: SparseDesign  # type: ignore[assignment]
    deviation: np.ndarray | None = None  # of each feature
    uncertainty: np.ndarray | None = None  # of each feature, relative to its values
    magnitude: np.ndarray | None = None  # the root mean square of those values

    def on_rows(self, rows: Rows, features: Features) -> "SparseProblem":
        """`on`, for rows. A's `lengths` stay those of the rows that were fitted."""
        F = expand(rows.X, features)
        return self._reading(moved(F, self.origin[: self.n_features]), rows)

    def of_columns(self, index: np.ndarray) -> Problem:
        """The dense problem in a few of the unknowns, under the one rule for rank."""
        A = self.A
        d = self.d[index]
        what = f"Solving for {len(index):,} unpenalised columns"
        checks.fits_in_memory(6 * A.shape[0] * len(d), what, "Give them a small penalty_factor.")
        rows = Rows(
            A.F[:, index].toarray() + self.origin[index] if self.centred else A.F[:, index],
            self.z / A.root[:, None],
            A.root**2,
        )
        roundoff = tuple(np.append(hosted(self.uncertainty), 0)[index] / rank.ROUNDINGS)
        inputs, targets = (tuple(map(str, range(count))) for count in (len(d), len(self.c)))
        layout = Layout(inputs, targets, named=False, flat=False, roundoff=roundoff)
        model = Model(fit_intercept=self.centred)
        null = pose(summarize(Data(rows, rows.n_counted, layout), model), model).null
        zero = np.zeros(len(d) + len(self.c))
        return replace(
            without_rows(Model(fit_intercept=False), zero, zero, d),
            A=A.columns(index),
            z=self.z,
            penalty=Diagonal.of(d),
            null=null,
        )

    def _reading(self, F: sparse.csr_array, rows: Rows) -> "SparseProblem":
        """Given the rows' features, less the origin."""
        p = F.shape[1]
        root = np.sqrt(_shares(rows))
        if self.ones:
            F = sparse.hstack([F, sparse.csr_array(np.ones((len(root), 1)))], format="csr")
        A = replace(self.A, F=F, root=root)
        y = root[:, None] * (rows.Y - self.origin[p:] - self.shift[p:])
        return self.on(A, y, self.c)  # type: ignore[arg-type]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseSample:
    """The rows of a sparse problem, for those who read them a batch at a time."""

    A: SparseDesign
    z: Array

    def __len__(self) -> int:
        return len(self.z)

    def batch(self, index: Array) -> Rows:
        """A and z hold the weights already, as √q. Times the rows, those have a mean of 1."""
        weight = jnp.full(len(index), len(self), self.z.dtype)
        return Rows(self.A.take(index), jnp.asarray(self.z)[index], weight)

    def targets(self, index: Array) -> "SparseSample":
        return replace(self, z=self.z[:, index])


def pose_rows(rows: Rows, layout: Layout, model: Model, *, centring: bool = True) -> SparseProblem:
    """`pose`, for rows that all have a weight above 0."""
    F = expand(rows.X, layout.features(model))
    share = _shares(rows)
    y_origin = rows.Y[share.argmax()].astype(float)
    x = column_moments(
        F, share, feature_uncertainty(layout.features(model), input_roundoff(layout))
    )
    origin = np.r_[x.origin, y_origin]
    shift = np.r_[x.shift, share @ (rows.Y - y_origin)]
    magnitude = np.hypot(x.deviation, x.origin + x.shift)
    bare = without_rows(model, origin, shift, x.deviation, centring=centring)
    if bare.centred:
        A = SparseDesign(x.moved, np.sqrt(share), x.shift, x.deviation)
    else:
        lengths = np.r_[magnitude, np.ones(int(bare.ones))]
        A = SparseDesign(F, np.sqrt(share), 0 * lengths, lengths)
    problem = SparseProblem(
        **vars(bare), deviation=x.deviation, uncertainty=x.uncertainty, magnitude=magnitude
    )
    return replace(problem, A=A)._reading(A.F, rows)


def _shares(rows: Rows) -> np.ndarray:
    weight = np.ones(rows.n_rows) if rows.weight is None else np.asarray(rows.weight)
    return weight / weight.sum()

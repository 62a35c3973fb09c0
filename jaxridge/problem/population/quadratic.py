"""A population and a model, posed as the same least-squares problem as a table is.

risk(θ) = Σ hᵢ·(θᵢ − truthᵢ)² + noise² = ‖Aθ − z‖² + c,  where A = diag(√h)
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import Array, namespace, nonzero
from jaxridge.problem.data.rows import Data, Layout, Rows
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.options import ALL_OPTIONS, Model
from jaxridge.problem.model.penalty import Diagonal, Penalty
from jaxridge.problem.population.gaussian import Population
from jaxridge.problem.quadratic import Problem, without_rows

ENDLESS = sys.maxsize  # a population's number of rows
PENALTY_OPTIONS = ("standardize", "penalty_factor", "prior")  # the model options that it takes


@dataclass(frozen=True, kw_only=True)
class PopulationData(Data):
    """What a study has in place of a table's rows."""

    population: Population

    @staticmethod
    def of(population: Population) -> PopulationData:
        encoding = Encoding(tuple(f"x{i}" for i in range(len(population.coef))))
        layout = Layout.of(encoding, ("y",), named=False, flat=True)
        return PopulationData(lambda: iter(()), ENDLESS, layout, population=population)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GaussianDesign:
    """The matrix A of a population's problem, and also the rows behind it."""

    eigenvalues: Array
    truth: Array  # coef − w₀
    noise: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def size(self) -> int:
        """The stored entries."""
        return len(self.truth)

    @property
    def lengths(self) -> Array:
        """Of A's columns. A plain root would have no derivative at 0."""
        return (self.eigenvalues > 0) * nonzero(self.eigenvalues) ** 0.5

    @property
    def T(self) -> GaussianDesign:
        return self

    def __matmul__(self, theta: Array) -> Array:
        return self.lengths[:, None] * theta

    def curvatures(self, penalty: Penalty, lam: Array | float) -> Array:
        """Half the Hessian of J, which is diagonal."""
        assert isinstance(penalty, Diagonal)
        onset = 0 if penalty.onset is None else penalty.onset
        return self.eigenvalues + lam * (penalty.lengths**2 + onset)

    def minimiser(self, penalty: Penalty, lam: Array | float) -> Array:
        """θ, as a vector. It is 0 for an input that never varies."""
        return self.eigenvalues / nonzero(self.curvatures(penalty, lam)) * self.truth

    def __len__(self) -> int:
        return ENDLESS

    def batch(self, index: Array) -> Rows:
        """A row's number is the seed that it is drawn from."""

        def row(number: Array) -> Array:
            return jax.random.normal(jax.random.key(number), (self.size + 1,), jnp.float32)

        draws = jax.vmap(row)(index).astype(self.truth.dtype)
        X = draws[:, :-1] * self.lengths
        return Rows(X, (X @ self.truth + self.noise * draws[:, -1])[:, None], None)

    def targets(self, index: Array) -> GaussianDesign:
        return self


def pose_population(population: Population, model: Model) -> Problem:
    """In the population's own array library and dtype."""
    for option in ALL_OPTIONS:
        given = model.fit_intercept if option == "fit_intercept" else model.changed(option)
        if given and option not in PENALTY_OPTIONS:
            raise ValueError(
                f"A Population has no rows to encode and no intercept, so it takes no {option}. "
                f"Its model options are {', '.join(PENALTY_OPTIONS)}. For the others, draw a "
                "table with its sample(n)."
            )
    h = population.eigenvalues
    xp = namespace(h)
    noise = xp.asarray(population.noise)
    zero = xp.zeros(len(h) + 1, h.dtype)
    A = GaussianDesign(h, population.coef, noise)
    problem = without_rows(model, zero, zero, A.lengths)
    if problem.prior is not None:
        A = replace(A, truth=A.truth - problem.prior[:, 0])
    return replace(problem, A=A, z=A @ A.truth[:, None], c=noise[None] ** 2)  # type: ignore[arg-type]

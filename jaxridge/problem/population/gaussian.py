"""A distribution of rows:  x ~ N(0, diag(eigenvalues)),  y = x·coef + noise·ε."""

from __future__ import annotations

from typing import NoReturn, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.numerics.arrays import Array, Scalar, namespace, nonzero
from jaxridge.problem.population.ridge_risk import RidgeRisk, ridge_risk
from jaxridge.support import checks
from jaxridge.support.display import Brief

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

GRAM_CONDITION = 1e8  # up to which a Gram product leaves each eigenvalue 8 digits
NO_ROWS = (
    "A Population has no rows, and only forecast, compare, sweep and descent.forecast take one. "
    "Draw a table from it: X, y = population.sample(n)."
)


@jax.tree_util.register_pytree_node_class
class Population(Brief):
    """Gaussian rows that never repeat. It stands for X and y in `forecast`, `compare` and `sweep`.

    Its axes are the covariance's eigenvectors. That changes nothing for SGD and momentum, but it
    favours Adam and its kin, which scale each coordinate apart.

    Args:
        eigenvalues: The variance of each input, (p,).
        coef: The true coefficients, (p,).
        noise: The standard deviation of the noise in y.

    >>> Population([1.0, 0.25], [1.0, 2.0], noise=0.5).risk([0.0, 0.0])
    np.float64(2.25)
    """

    _shown = ("eigenvalues", "coef", "noise")

    def __init__(self, eigenvalues: ArrayLike, coef: ArrayLike, noise: Scalar = 0.0) -> None:
        self.eigenvalues = _vector("eigenvalues", eigenvalues)
        self.coef = _vector("coef", coef)
        self.noise = noise if checks.traced(noise) else checks.number("noise", noise)
        if len(self.eigenvalues) != len(self.coef):
            raise ValueError(
                f"There are {len(self.eigenvalues):,} eigenvalues, but coef has "
                f"{len(self.coef):,} values: the lengths must match."
            )
        if not checks.traced(self.eigenvalues) and (least := self.eigenvalues.min()) < 0:
            raise ValueError(f"eigenvalues are variances, so none can be negative, as {least} is.")

    @staticmethod
    def power_law(
        p: int, decay: Scalar = 1.0, coef_decay: Scalar = 0.0, noise: Scalar = 0.1
    ) -> Population:
        """With the eigenvalues i^(−decay) and the coefficients i^(−coef_decay), for i = 1 … p.

        >>> Population.power_law(4, decay=2.0).eigenvalues.round(4)
        array([1.    , 0.25  , 0.1111, 0.0625])
        """
        p = checks.integer("p", p, minimum=1)
        checks.fits_in_memory(5 * p, f"A population of {p:,} inputs", "Make a smaller one.")
        if not checks.traced(decay):
            decay = checks.number("decay", decay)
        if not checks.traced(coef_decay):
            value = np.asarray(coef_decay)
            if value.ndim or value.dtype.kind not in "iuf" or not np.isfinite(value):
                raise ValueError(f"coef_decay must be one finite number, not {coef_decay!r}.")
            coef_decay = float(value)
        i = np.arange(1.0, p + 1)
        return Population(i**-decay, i**-coef_decay, noise)

    def random_features(self, d: int, random_state: Seed = None) -> Population:
        """The same targets, seen through the d inputs Wᵀx, where W has entries N(0, 1/d).

        The result is in the eigenvectors of the projected covariance. What the projections cannot
        express is added to its noise.

        >>> seen = Population.power_law(100, noise=0).random_features(10, random_state=0)
        >>> len(seen.coef), seen.noise > 0
        (10, True)
        """
        d = checks.integer("d", d, minimum=1)
        p = len(self.coef)
        what = f"Projecting {p:,} inputs onto {d:,} features"
        checks.fits_in_memory(5 * p * d, what, "Use fewer of either.")
        W = generator(random_state).standard_normal((p, d)) / d**0.5
        varies = self.eigenvalues > 0
        root = np.sqrt(self.eigenvalues[varies], dtype=float)
        signal = root * self.coef[varies]
        values, seen, lost = _principal_parts(root[:, None] * W[varies], signal)
        coef = np.abs(seen) / nonzero(values) ** 0.5  # the sign of an eigenvector is free
        zeros = (0, d - len(values))
        noise = np.hypot(self.noise, np.linalg.norm(lost) * (len(signal) > d))
        return Population(np.pad(values, zeros), np.pad(coef, zeros), noise)

    def sample(self, n: int, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        """X and y, of n rows. With one seed, a larger n only adds rows.

        >>> X, y = Population.power_law(3).sample(5, random_state=0)
        >>> X.shape, y.shape
        ((5, 3), (5,))
        """
        n = checks.integer("n", n, minimum=1)
        p = len(self.coef)
        checks.fits_in_memory(3 * n * p, f"A sample of {n:,}×{p:,}", "Draw a smaller one.")
        draws = generator(random_state).standard_normal((n, p + 1))
        X = draws[:, :p] * np.sqrt(self.eigenvalues)
        return X, X @ self.coef + self.noise * draws[:, p]

    def risk(self, coef: ArrayLike) -> Array:
        """The expected squared error on a new row, of `coef` or of each in a stack (…, p).

        >>> Population([1.0, 0.25], [1.0, 2.0], noise=0.5).risk([[1, 2], [1, 0]])
        array([0.25, 1.25])
        """
        given = coef if checks.traced(coef) else np.asarray(coef, float)
        given = namespace(*jax.tree.leaves(given)).asarray(given)
        if given.shape[-1:] != self.coef.shape:
            raise ValueError(f"coef must have {len(self.coef)} columns, not shape {given.shape}.")
        return (given - self.coef) ** 2 @ self.eigenvalues + self.noise**2

    def ridge_risk(self, n: int, lams: ArrayLike) -> RidgeRisk:
        """The expected risk of ridge on n rows, with no intercept, at each of `lams`.

        It is an approximation from random matrix theory, which is worst near n = p at a small lam.

        >>> Population.power_law(100, noise=1.0).ridge_risk(200, [0, 0.01, 1]).risk.round(2)
        array([2.  , 1.64, 4.59])
        """
        n = checks.integer("n", n, minimum=1)
        h = np.asarray(self.eigenvalues, float)
        coef = np.asarray(self.coef, float)
        return ridge_risk(h, coef, float(self.noise), n, checks.numbers("lams", lams))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(NO_ROWS)

    def tree_flatten(self) -> tuple[tuple[Array, Array, Scalar], None]:
        return (self.eigenvalues, self.coef, self.noise), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple[Array, Array, Scalar]) -> Population:
        """Unchecked, since it may be a gradient or a stack."""
        population = object.__new__(cls)
        population.eigenvalues, population.coef, population.noise = parts
        return population


def generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if not isinstance(random_state, np.random.Generator | None):
        random_state = checks.integer("random_state", random_state, minimum=0)
    return np.random.default_rng(random_state)


def _principal_parts(A: Array, z: Array) -> tuple[Array, Array, Array]:
    """The eigenvalues of AᵀA, largest first; z along A's left singular vectors; the rest of z."""
    if len(A) > A.shape[1]:  # a quarter of the SVD's time
        values, V = np.linalg.eigh(A.T @ A)
        if values[0] > values[-1] / GRAM_CONDITION:
            coef = z @ A @ V / values
            return values[::-1], (coef * values**0.5)[::-1], z - A @ (V @ coef)
    U, sigma, _ = np.linalg.svd(A, full_matrices=False)
    return sigma**2, z @ U, z - U @ (z @ U)


def _vector(name: str, given: ArrayLike) -> Array:
    """A copy, in float32 if it came so and otherwise in float64. It may be traced."""
    xp = namespace(*jax.tree.leaves(given)) if checks.traced(given) else np
    values = xp.array(given)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be a non-empty list of real numbers, one for each input. It has the "
            f"shape {values.shape} and the type {values.dtype}."
        )
    if xp is np and not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return values if values.dtype == np.float32 else values.astype(float)

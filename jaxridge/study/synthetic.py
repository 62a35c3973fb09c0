"""Regression problems whose spectrum and risk are known."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike

from jaxridge.problem.population.gaussian import Population, Seed, generator
from jaxridge.support import checks


@dataclass(frozen=True, repr=False, eq=False)
class Synthetic:
    """A sample of y = x·coef + noise·ε, and the truth behind it."""

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    noise: float
    eigenvalues: np.ndarray  # of the covariance of x

    @property
    def covariance(self) -> np.ndarray:
        """Of x, (p, p)."""
        return _rotated(_rotated(np.diag(self.eigenvalues)).T)

    @property
    def population(self) -> Population:
        """The distribution of the rows, in the coordinates of its eigenvectors."""
        return Population(self.eigenvalues, scipy.fft.dct(self.coef, norm="ortho"), self.noise)

    def risk(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> np.ndarray | float:
        """The expected squared error on a new row. At the true `coef` it is `noise`².

        Args:
            coef: (p,), or a stack of them, such as a path's `coefs` or a history's `coef`.
            intercept: One number, or one for each in the stack. The true one is 0.

        >>> problem = make_problem(50, 3, noise=0.5, random_state=0)
        >>> problem.risk([problem.coef, [0, 0, 0]]).round(6)
        array([0.25, 1.25])
        """
        coef = np.asarray(coef, float)
        if coef.shape[-1:] != self.coef.shape:
            raise ValueError(f"coef must have {len(self.coef)} columns, not shape {coef.shape}.")
        miss = scipy.fft.dct(coef - self.coef, norm="ortho")
        return miss**2 @ self.eigenvalues + np.square(intercept) + self.noise**2

    def __repr__(self) -> str:
        n, p = self.X.shape
        least = self.eigenvalues[-1]
        return f"Synthetic({n:,}×{p:,}, eigenvalues from 1 to {least:.3g}, noise {self.noise:g})"


def make_problem(
    n: int,
    p: int,
    *,
    decay: float = 1.0,
    noise: float = 0.1,
    random_state: Seed = None,
) -> Synthetic:
    """Gaussian rows whose covariance has the eigenvalues i^(−decay), and a linear target.

    The eigenvectors are cosines, not the axes, so that scaling the columns does not undo the
    spectrum. The true coefficients point in a random direction, and x·coef has variance 1.

    Args:
        n: The number of rows.
        p: The number of columns.
        decay: How fast the eigenvalues fall. The condition number is p^decay.
        noise: The standard deviation of the noise in y.
        random_state: A seed or a generator. With one seed, a larger `n` only adds rows.

    >>> problem = make_problem(100, 4, decay=2.0, random_state=0)
    >>> np.linalg.eigvalsh(problem.covariance).round(4)
    array([0.0625, 0.1111, 0.25  , 1.    ])
    """
    n = checks.integer("n", n, minimum=1)
    p = checks.integer("p", p, minimum=1)
    decay = checks.number("decay", decay)
    noise = checks.number("noise", noise)
    checks.fits_in_memory(3 * n * p, f"A problem of {n:,}×{p:,}", "Make a smaller one.")
    rng = generator(random_state)

    eigenvalues = np.arange(1.0, p + 1) ** -decay
    along = rng.standard_normal(p)
    coef = _rotated(along / np.sqrt(along**2 @ eigenvalues))
    draws = rng.standard_normal((n, p + 1))
    X = _rotated(draws[:, :p] * np.sqrt(eigenvalues))
    return Synthetic(X, X @ coef + noise * draws[:, p], coef, noise, eigenvalues)


def _rotated(rows: np.ndarray) -> np.ndarray:
    """From the eigenvectors' coordinates to the columns'. It needs no p × p matrix."""
    return scipy.fft.idct(rows, norm="ortho")

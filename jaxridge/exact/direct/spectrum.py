"""One singular value decomposition that solves the problem at every lam.

With the free columns projected out and the rest divided by d, A = U·diag(σ)·Vᵀ and

    d∘θ(lam) = V · σ/(σ² + lam) · Uᵀz.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxridge.exact.direct.svd import svd
from jaxridge.numerics.arrays import Array, hosted, namespace, nonzero, norms
from jaxridge.numerics.roots import find_lam, multiplier_bound
from jaxridge.problem.factors.reduced import Basis, standard_form
from jaxridge.problem.model.penalty import Matrix
from jaxridge.problem.quadratic import Problem


@dataclass(frozen=True)
class Spectrum:
    """Orthonormal directions among A's rows. The first `n_free` are never shrunk."""

    U: Array
    M: Array  # the unknowns that produce each direction: A·lift(M) = U
    basis: Basis
    sigma: np.ndarray  # of the penalised directions, all above 0
    n_free: int
    uz: Array  # Uᵀz
    rest: np.ndarray  # the MSE of least squares
    condition: float  # of the columns scaled to unit length
    # What `PathError` needs:
    kappa: np.ndarray  # for each direction, how far the columns cancel to make it
    squared: bool  # A came through a Gram product
    orthogonality: float  # how far U is from orthonormal

    @cached_property
    def y_norm(self) -> np.ndarray:
        return np.hypot(norms(self.uz), np.sqrt(self.rest))

    @property
    def squares(self) -> np.ndarray:
        return self.sigma**2

    @property
    def shrunk(self) -> Array:
        """Uᵀz in the penalised directions."""
        return self.uz[self.n_free :] if self.n_free else self.uz

    def filter_factors(self, lams: np.ndarray) -> np.ndarray:
        """(lams, directions): the share of each least-squares component that survives."""
        kept = self.squares / (self.squares + lams[:, None])
        return np.hstack([np.ones((len(lams), self.n_free)), kept])

    def df(self, lams: np.ndarray) -> np.ndarray:
        return self.filter_factors(lams).sum(axis=1)

    def mse(self, lams: np.ndarray) -> np.ndarray:
        lost = lams[:, None] / (self.squares + lams[:, None])
        return self.rest + hosted(lost**2 @ self.shrunk**2)

    def radius(self, lams: np.ndarray) -> np.ndarray:
        """(lams, targets): ‖d∘θ‖."""
        return np.sqrt(self._gain(lams) ** 2 @ self.shrunk**2)

    def theta(self, lams: np.ndarray) -> np.ndarray:
        """(lams, unknowns, targets)."""
        parts = self.filter_factors(lams).T[:, :, None] * self.uz[:, None, :]
        columns = len(lams) * self.uz.shape[1]
        theta = hosted(self.basis.lift(self.M @ parts.reshape(len(parts), columns)))
        return theta.reshape(len(theta), len(lams), -1).swapaxes(0, 1)

    def at(self, lam: np.ndarray) -> Array:
        """The basis's unknowns, at one lam for each target."""
        xp = namespace(self.uz)
        lams, which = np.unique(lam, return_inverse=True)
        return self.M @ (xp.asarray(self.filter_factors(lams).T)[:, which] * self.uz)

    def lam_at_radius(self, radius: np.ndarray) -> np.ndarray:
        """One radius for each target, or any number of them for a single target."""
        highest = multiplier_bound(norms(self.shrunk), radius)
        return find_lam(lambda lam: norms(self._gain(lam).T * self.shrunk), radius, highest)

    def lam_at_df(self, df: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return find_lam(self.df, df, self.squares.sum() / (df - self.n_free))

    def shrink_rate(self, lam: np.ndarray) -> np.ndarray:
        """−d log‖d∘θ‖ / d lam, at one lam for each target."""
        squares = (self._gain(lam).T * self.shrunk) ** 2
        rates = squares / (self.squares[:, None] + lam)
        return rates.sum(axis=0) / nonzero(squares.sum(axis=0))

    def _gain(self, lams: np.ndarray) -> np.ndarray:
        return self.sigma / (self.squares + lams[:, None])


def decompose(problem: Problem) -> Spectrum:
    _, small, basis = standard_form(problem)
    free = hosted(small.d) == 0
    A = hosted(small.A) if free.any() else small.A
    d = hosted(small.d)[~free]
    lengths = hosted(small.lengths)
    first = svd(A[:, free] if free.any() else np.zeros((len(A), 0)), lengths[free])
    n_free = len(first.sigma)
    B = A if not free.any() and (d == 1).all() else A[:, ~free] / d
    overlap = np.zeros((n_free, len(d)))
    for _ in range(2 if n_free else 0):  # twice, to be orthogonal to rounding level
        part = first.U.T @ B
        B = B - first.U @ part
        overlap += part
    second = svd(B, lengths[~free] / d)
    U = second.U
    M_penalised = second.V
    M_penalised /= second.sigma
    M = M_penalised
    if free.any():
        U = np.hstack([first.U, U])
        M_free = first.V / first.sigma
        M = np.zeros((len(free), U.shape[1]))
        M[free] = np.hstack([M_free, -M_free @ (overlap @ M_penalised)])
        M[~free, n_free:] = M_penalised
    M *= ((lengths > 0) / nonzero(small.d))[:, None]
    uz = U.T @ small.z
    rest = hosted(small.c)
    if U.shape[1] < len(U):
        rest = rest + hosted(((small.z - U @ uz) ** 2).sum(axis=0))

    if isinstance(problem.penalty, Matrix):  # its columns are sums, whose terms are rounded
        kappa = norms(problem.lengths[:, None] * basis.lift(M))
    elif basis.dual and basis.dual.sizes is not None:
        kappa = norms(basis.dual.sizes[:, None] * Basis(basis.steps[1:]).lift(M))
    else:
        kappa = norms(lengths[:, None] * M)
    return Spectrum(
        U=U,
        M=M,
        basis=basis,
        sigma=second.sigma,
        n_free=n_free,
        uz=uz,
        rest=rest,
        condition=max(first.condition, second.condition),
        kappa=hosted(kappa),
        squared=small.squared,
        orthogonality=max(first.orthogonality, second.orthogonality),
    )

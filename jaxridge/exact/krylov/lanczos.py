"""A positive semi-definite H that is known only by its products.

k steps of Lanczos' recurrence from b give a basis V and a tridiagonal T = VᵀHV. The space that V
spans is the same for H + shift·I, so one run serves every shift:

    (H + shift·I)⁻¹b ≈ V·y,  where (T + shift·I)·y = ‖b‖·e₁,  with a residual of length βₖ·|yₖ|.

V is not reorthogonalised. That would save a third of the steps, and cost more than they do.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.blas import daxpy, dnrm2
from scipy.linalg.lapack import dgtsv

from jaxridge.numerics.arrays import nonzero, norms
from jaxridge.numerics.double import power_of_two
from jaxridge.support import progress

Product: TypeAlias = Callable[[np.ndarray], np.ndarray]  # H times each column
Shifted: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]  # H may depend on the shift

MAX_STEPS = 10_000  # enough for 10 digits at a condition number of 1e6, whatever the spectrum
MIN_BASIS = 16  # the fewest vectors of V that a run keeps
MAX_BASIS = 256  # and the most
BASIS_FLOATS = 2**25  # 268 MB: and between those, as many as this allows
ROUNDING = 1e-14  # a residual below this times ‖H‖·‖x‖ is lost in the rounding of H·x
EDGE_STEPS = 30  # from a random start, they find the largest eigenvalue to within EDGE_MARGIN
EDGE_MARGIN = 1.01


class Tridiagonal(NamedTuple):
    length: float  # ‖b‖
    alpha: np.ndarray  # the diagonal
    beta: np.ndarray  # beside it; the last one leads to the next vector

    def solve(self, shift: float, entry: int = 0) -> np.ndarray:
        """(T + shift·I)⁻¹ times ‖b‖ and a column of the identity."""
        right = np.zeros(len(self.alpha))
        right[entry] = self.length
        if len(right) == 1:
            return right / nonzero(self.alpha + shift)
        return dgtsv(self.beta[:-1], self.alpha + shift, self.beta[:-1], right)[3]

    def within(self, shift: float, tolerance: float) -> bool:
        """Whether ‖residual‖/shift bounds the relative error so, or only rounding is left."""
        y = self.solve(shift)
        allowed = max(tolerance * shift, ROUNDING * self.alpha.max())
        return bool(self.beta[-1] * abs(y[-1]) <= allowed * dnrm2(y))

    def eigenvalues(self) -> np.ndarray:
        scale = float(nonzero(abs(self.alpha).max()))
        return scale * eigvalsh_tridiagonal(self.alpha / scale, self.beta[:-1] / scale)


def lanczos(product: Product, b: np.ndarray) -> Iterator[tuple[np.ndarray, Tridiagonal]]:
    """After each step, V's newest column and T."""
    alpha, beta = np.zeros((2, MAX_STEPS))
    length = float(dnrm2(b))
    before = np.zeros_like(b)
    v = b / (length or 1)
    for k in range(MAX_STEPS):
        progress.report("Krylov steps", k + 1, 0)
        w = daxpy(before, product(v[:, None])[:, 0], a=-beta[k - 1])
        alpha[k] = v @ w
        w = daxpy(v, w, a=-alpha[k])
        beta[k] = dnrm2(w)
        yield v, Tridiagonal(length, alpha[: k + 1], beta[: k + 1])
        w /= beta[k] or 1
        before = v
        v = w


def solve_shifted(
    product: Product, b: np.ndarray, shifts: np.ndarray, tolerance: float
) -> np.ndarray:
    """(H + shift·I)⁻¹b as a row for each shift, until the least shift is `within` the tolerance.

    Whenever the basis is full, it is added into the solutions x and reused. Later steps change
    the earlier part of y only along (T + shift·I)⁻¹eₖ, so V times that is all that must be kept.
    """
    basis = np.empty((np.clip(BASIS_FLOATS // len(b), MIN_BASIS, MAX_BASIS), len(b)))
    start = 0
    least = shifts.min()
    x = carried = np.zeros((len(shifts), 1))

    def combine(T: Tridiagonal, entry: int) -> np.ndarray:
        y = np.array([T.solve(shift, entry)[start:] for shift in shifts])
        found = y @ basis[: y.shape[1]]
        if start:
            found -= T.beta[start - 1] / T.length * y[:, :1] * carried
        return found

    for k, (v, T) in enumerate(lanczos(product, b), 1):
        if k - start > len(basis):
            full = Tridiagonal(T.length, T.alpha[:-1], T.beta[:-1])
            x = x + combine(full, 0)
            carried = combine(full, -1)
            start = k - 1
        basis[k - 1 - start] = v
        if T.within(least, tolerance):
            break
    return combine(T, 0) + x if start else combine(T, 0)


def largest_eigenvalue(product: Product, size: int) -> float:
    """From a little above."""
    start = np.random.default_rng(0).standard_normal(size)
    for _, T in itertools.islice(lanczos(product, start), EDGE_STEPS):
        if T.beta[-1] <= ROUNDING * T.alpha.max():  # the space holds every eigenvalue
            break
    return EDGE_MARGIN * T.eigenvalues()[-1]


def conjugate_gradients(
    product: Shifted,
    diagonal: np.ndarray,
    shifts: np.ndarray,
    start: tuple[np.ndarray, np.ndarray],
    tolerances: np.ndarray,
    steps: int = MAX_STEPS,
) -> np.ndarray:
    """Improve a `start` of (x, residual) until ‖residual‖ ≤ tolerance·‖x‖, column by column.

    Dividing by the `diagonal` of H saves most of the steps where columns differ in size, as those
    of words and identifiers do. But the space then depends on the shift.
    """
    unit = power_of_two(norms(start[1]))  # so that no square overflows or underflows
    x, r = (array / unit for array in start)
    solution = x.copy()
    active = np.arange(len(shifts))
    inverse = 1 / (diagonal[:, None] + shifts)
    direction = np.zeros_like(x)
    before = np.ones(len(shifts))
    for k in range(steps):
        progress.report("Krylov steps", k + 1, 0)
        if not (going := norms(r) > tolerances[active] * norms(x)).all():
            solution[:, active] = x
            state = (active, x, r, inverse, direction, before)
            active, x, r, inverse, direction, before = (a.compress(going, -1) for a in state)
            if len(active) == 0:
                break
        z = inverse * r
        now = np.einsum("ij,ij->j", r, z)
        direction *= now / nonzero(before)
        direction += z
        image = product(direction, shifts[active])
        image += np.multiply(shifts[active], direction, out=z)
        step = now / nonzero(np.einsum("ij,ij->j", direction, image))
        x += np.multiply(step, direction, out=z)
        r -= np.multiply(step, image, out=z)
        before = now
    solution[:, active] = x
    return solution * unit

"""What REML and leave-one-out read of a dense problem, at one log(lam) for each group of features.

In the orthonormal directions U of the spectrum, let Bₖ be group k's columns. Then

    K = I + Σₖ BₖBₖᵀ/lamₖ

says all that the lams do: the fit leaves K⁻¹Uᵀz of the targets, besides what least squares leaves.
That holds for tall and for wide data, and no term is a difference of nearly equal ones. Each
criterion is scaled like −2·log-likelihood, so a difference far below 1 means nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.reml import Likelihood
from jaxridge.numerics.arrays import EPSILON, STATIC, Array, Scalar, hosted, namespace, nonzero
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem.data.rows import Data
from jaxridge.selection.loo.leverage import Hat
from jaxridge.selection.schemes import FLAT
from jaxridge.selection.scores import SHARED, mean_weights
from jaxridge.support import checks

SERIES = 1e-8  # the relative error allowed to the series in the rows' weights
MAX_TERMS = 8  # of that series; only a row with a tenth of all the weight would need more
SQUARABLE = 1e-7  # down to this share of a group's variance, forming K leaves 9 digits
MAX_SQUARES = 2**25  # values; many groups of few features would gain nothing from them
PERFECT = 1e-20  # of y's variance: a smaller held-out error is mostly rounding


class Kernel(NamedTuple):
    """K's parts. Their squares are quicker, but lose the identity beside a group of tiny lam."""

    rows: Array  # the groups' Bₖᵀ, stacked
    group: Array  # of each row
    squares: Array | None  # BₖBₖᵀ

    @staticmethod
    def of(B: Array, member: np.ndarray) -> Kernel:
        parts = [B[:, own].T for own in member]
        parts = [
            np.asarray(np.linalg.qr(part, "r")) if len(part) > len(B) else part for part in parts
        ]
        few = len(parts) * len(B) ** 2 <= MAX_SQUARES
        squares = np.stack([part.T @ part for part in parts]) if few else None
        return Kernel(
            np.vstack(parts), np.repeat(range(len(parts)), list(map(len, parts))), squares
        )

    def at(self, log_lams: np.ndarray) -> Kernel:
        """Without the squares, if these lams are too small for them."""
        return self if log_lams.min() > np.log(SQUARABLE) else self._replace(squares=None)

    def like_noise(self) -> list[int]:
        """The groups whose BₖBₖᵀ is a multiple of the identity, as the noise's covariance is."""
        found = []
        for k in np.unique(self.group).tolist():
            rows = np.asarray(self.rows)[self.group == k]
            if len(rows) >= rows.shape[1] > 1:
                variances = np.linalg.eigvalsh(rows.T @ rows)
                if np.ptp(variances) < FLAT * variances.max():
                    found.append(k)
        return found

    def factor(self, log_lams: Array, diagonal: Scalar = 1.0) -> Array:
        """The lower triangle C with CCᵀ = diagonal·I + Σₖ BₖBₖᵀ/lamₖ."""
        xp = namespace(log_lams)
        identity = xp.eye(self.rows.shape[1])
        if self.squares is not None:
            K = diagonal * identity + xp.tensordot(xp.exp(-log_lams), self.squares, 1)
            return xp.linalg.cholesky(K)
        rows = xp.exp(-log_lams / 2)[self.group, None] * self.rows
        return xp.linalg.qr(xp.vstack([rows, diagonal**0.5 * identity]), "r").T


@dataclass(frozen=True)
class KernelFit:
    """A `RemlFit`. The volume is det K, and min J is what least squares leaves plus zᵀU·K⁻¹Uᵀz."""

    kernel: Kernel
    uz: np.ndarray
    rest: np.ndarray
    m: int
    log_lams: np.ndarray

    @staticmethod
    def of(kernel: Kernel, spectrum: Spectrum, likelihood: Likelihood, x: np.ndarray) -> KernelFit:
        varying = likelihood.varying
        size = nonzero(likelihood.rest + likelihood.signal.sum(axis=0))
        uz = spectrum.shrunk / np.sqrt(size)
        rest = likelihood.rest / size + EPSILON**2
        return KernelFit(kernel.at(x), uz[:, varying], rest[varying], likelihood.m, x)

    @cached_property
    def _factor(self) -> np.ndarray:
        return hosted(self.kernel.factor(self.log_lams))

    @cached_property
    def _whitened(self) -> np.ndarray:
        return hosted(solve_upper(self._factor.T, self.uz, transpose=True))

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        """C⁻¹Bₖ/√lamₖ."""
        roots = solve_upper(self._factor.T, self.kernel.rows.T, transpose=True)
        scales = enumerate(np.exp(-self.log_lams / 2))
        return [scale * roots[:, self.kernel.group == k] for k, scale in scales]

    @property
    def J(self) -> np.ndarray:
        return self.rest + (self._whitened**2).sum(axis=0)

    @property
    def log_volume(self) -> float:
        return 2 * np.log(abs(self._factor.diagonal())).sum()

    @property
    def penalties(self) -> np.ndarray:
        return np.array([((G.T @ self._whitened) ** 2).sum(axis=0) for G in self._groups])

    @property
    def df(self) -> np.ndarray:
        return np.array([(G**2).sum() for G in self._groups])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LooCriterion:
    """n·log of the held-out error. Row i's held-out residual is

        (rᵢ + Uᵢ·Kᵢ⁻¹Uᵀz) / (oᵢ + Uᵢ·Kᵢ⁻¹Uᵢ),

    with r the least-squares residual and o = 1 − the least-squares leverage. Without its share
    qᵢ of the weight, the lams act as lam·(1 − qᵢ), and that gives Kᵢ.
    """

    kernel: Kernel
    U: Array  # transposed: (directions, rows)
    uz: Array
    residual: Array
    one_minus_h: Array
    share: Array
    middle: float  # of the shares
    terms: int = field(metadata=STATIC)

    @staticmethod
    def of(kernel: Kernel, path: SvdPath, data: Data) -> LooCriterion:
        checks.fits_in_memory(
            6 * data.n_rows * sum(path.spectrum.uz.shape),
            "The gradient of the leave-one-out error",
            'Use cv="reml", which needs no rows.',
        )
        _, uz, share, U, one_minus_h, residual = Hat(path, data).whole()
        root = np.sqrt(share)[:, None]
        say = np.sqrt(mean_weights(path.summary.target_deviation)[:, SHARED])
        scale = say / nonzero(np.linalg.norm(path.spectrum.y_norm * say))
        middle = float(share.min() + share.max()) / 2
        ratio = max((share.max() - middle) / max(1 - middle, EPSILON), SERIES)
        terms = min(math.ceil(math.log(SERIES, min(ratio, 0.5))), MAX_TERMS)
        residual = root * residual * scale
        U = (root * U).T
        return LooCriterion(kernel, U, uz * scale, residual, one_minus_h, share, middle, terms)

    def __call__(self, log_lams: Array) -> Array:
        # Kᵢ⁻¹ = (1 − qᵢ)·Σⱼ (qᵢ − middle)ʲ·(CCᵀ)⁻⁽ʲ⁺¹⁾, and each power is one more substitution.
        C = self.kernel.factor(log_lams, 1 - self.middle)
        top = self.residual
        bottom = self.one_minus_h
        U = self.U
        uz = self.uz
        for j in range(self.terms):
            U, uz = (solve_triangular(C, a, lower=True, trans=j % 2) for a in (U, uz))
            factor = (1 - self.share) * (self.share - self.middle) ** j
            top += factor[:, None] * (U.T @ uz)
            bottom += factor * (U**2).sum(axis=0)
        return len(top) * jnp.log(((top / bottom[:, None]) ** 2).sum() + PERFECT)

"""The criterion of restricted maximum likelihood (REML), from any factor of the Hessian H.

Read the penalty as the prior θⱼ ~ N(0, σ²/(λⱼ·Σs)), and integrate θ out. With m rows more than
there are free coefficients, and σ² at its best, −2·log-likelihood is, but for a constant,

    m·log(min J)  +  log det H − Σⱼ log λⱼ.

The last two terms are the log volume: how far the data shrink the region that θ may lie in.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.numerics.arrays import EPSILON, nonzero


class RemlFit(Protocol):
    """What the criterion reads of a fit whose groups of features each have a lam."""

    @property
    def m(self) -> int: ...

    @property
    def J(self) -> np.ndarray:
        """The least loss of each target."""

    @property
    def log_volume(self) -> float | np.ndarray: ...

    @property
    def penalties(self) -> np.ndarray:
        """(groups, targets): each group's part of J."""

    @property
    def df(self) -> np.ndarray:
        """Each group's degrees of freedom."""


def deviance(fit: RemlFit) -> np.ndarray:
    """The criterion of each target."""
    return fit.m * np.log(nonzero(fit.J)) + fit.log_volume


def slope(fit: RemlFit) -> np.ndarray:
    """(groups, targets): the criterion's derivative in each group's log(lam)."""
    return fit.m * fit.penalties / nonzero(fit.J) - fit.df[:, None]


class PathFits(NamedTuple):
    """A `RemlFit` of one group at many lams. Each array has a row for each lam."""

    m: int
    J: np.ndarray
    log_volume: np.ndarray
    penalties: np.ndarray
    df: np.ndarray


@dataclass(frozen=True)
class Likelihood:
    """A spectrum is a factor at every lam."""

    squares: np.ndarray  # σⱼ²
    signal: np.ndarray  # (Uᵀz)², for each penalised direction and target
    rest: np.ndarray  # the MSE of least squares
    m: int

    @staticmethod
    def of(spectrum: Spectrum, n_rows: int, centred: bool) -> Likelihood:
        m = n_rows - centred - spectrum.n_free
        squares = spectrum.squares
        if m < 1:
            raise ValueError(f"REML needs more than {n_rows} sample(s) for this model.")
        rest = np.asarray(spectrum.rest) * (m > len(squares))
        return Likelihood(squares, np.asarray(spectrum.shrunk) ** 2, rest, m)

    @property
    def varying(self) -> np.ndarray:
        """The targets that have a say. One that the free columns fit exactly has none."""
        varying = self.rest + self.signal.sum(axis=0) > 0
        return varying | ~varying.any()

    @property
    def floor(self) -> float:
        """The lam that stands for 0, which is a limit."""
        return EPSILON**2 * self.squares.min(initial=1)

    def at(self, lams: np.ndarray, targets: np.ndarray | slice = slice(None)) -> PathFits:
        lam = np.maximum(lams, self.floor)[:, None]
        signal = self.signal[:, targets]
        filters = self.squares / (self.squares + lam)
        shrinkage = lam / (self.squares + lam)
        return PathFits(
            self.m,
            J=self.rest[targets] + shrinkage @ signal,
            log_volume=np.log1p(self.squares / lam).sum(axis=1, keepdims=True),
            penalties=(filters * shrinkage) @ signal,
            df=filters.sum(axis=1),
        )

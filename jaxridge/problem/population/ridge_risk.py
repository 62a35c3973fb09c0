"""The risk of ridge on n Gaussian rows, by the deterministic equivalent of random matrix theory.

A sample acts as the whole population would at a larger penalty κ, the largest root of

    κ − lam = (κ/n)·Σ hᵢ/(hᵢ + κ),  where the hᵢ are the eigenvalues.

With γ = (1/n)·Σ hᵢ²/(hᵢ + κ)², the bias is κ²·Σ hᵢ·coefᵢ²/(hᵢ + κ)² / (1 − γ), and the variance is
noise²·γ/(1 − γ). Both become exact as n and the number of inputs grow together.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize

from jaxridge.support.checks import TooLargeError
from jaxridge.support.display import Brief

MAX_PAIRS = 10**9  # of a lam and an eigenvalue: a few minutes
OVERHEAD = 400  # the search for κ costs this many eigenvalues, however few there are


@dataclass(frozen=True, repr=False)
class RidgeRisk(Brief):
    """An approximation. The arrays have the shape of `lams`."""

    lams: np.ndarray
    risk: np.ndarray  # bias + variance + noise²
    bias: np.ndarray  # the excess risk if y had no noise
    variance: np.ndarray  # what the noise in y adds
    best_lam: float  # of those given
    method = "an approximation from random matrix theory"
    _shown = ("lams", "risk", "bias", "variance", "best_lam", "method")


def ridge_risk(
    h: np.ndarray, coef: np.ndarray, noise: float, n: int, lams: np.ndarray
) -> RidgeRisk:
    if lams.size > (most := max(MAX_PAIRS // (len(h) + OVERHEAD), 1)):
        raise TooLargeError(
            f"With {len(h):,} eigenvalues, ridge_risk takes at most {most:,} lams, and not "
            f"{lams.size:,}. Use fewer: the risk is smooth in lam."
        )
    signal = (h * coef**2)[h > 0]
    h = h[h > 0]

    def parts(lam: float) -> tuple[float, float]:
        kappa = _effective_penalty(h, n, lam)
        if kappa == 0 and n > len(h):  # least squares
            return 0.0, noise**2 * len(h) / (n - len(h))
        if kappa == 0:  # at the threshold of interpolation
            return 0.0, np.inf if noise else 0.0
        filters = h / (h + kappa)
        lost = kappa / (h + kappa)
        slack = lam / kappa + filters @ lost / n  # 1 − γ, with nothing to cancel
        return signal @ lost**2 / slack, noise**2 * (filters @ filters) / n / slack

    bias, variance = np.transpose([parts(lam) for lam in lams.flat]).reshape(2, *lams.shape)
    excess = bias + variance
    return RidgeRisk(lams[()], excess + noise**2, bias, variance, float(lams.flat[excess.argmin()]))


def _effective_penalty(h: np.ndarray, n: int, lam: float) -> float:
    """κ. The equation is divided by κ, and written so that nothing cancels at n = p."""
    p = len(h)
    if not p or (lam == 0 and n >= p):
        return lam

    def excess(log_kappa: float) -> float:
        kappa = np.exp(log_kappa)
        return n * (lam / kappa) + (p - n) - (kappa / (h + kappa)).sum()

    low = np.log(lam) - 1 if lam else np.log(h.min()) - np.log(2 * p)
    return np.exp(scipy.optimize.brentq(excess, low, np.log(lam + h.sum() / n) + 1, xtol=1e-14))

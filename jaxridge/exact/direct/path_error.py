"""The error of the solutions at every lam, by first-order perturbation of one SVD.

It is the estimate that `accuracy.digits` makes for the coefficients, written out for each singular
direction, so that one more lam costs only a few products.

With filter factors f = σ²/(σ² + lam), an error δA in the columns changes the fit along direction j,
whose unknowns are the column mⱼ of M, by

    fⱼ·(δA·mⱼ)ᵀr  −  fⱼ·uⱼᵀ(δA·θ − δz),

where r is the residual. If each column is off by ε of its length, ‖δA·mⱼ‖ is about ε·κⱼ, where
κⱼ = ‖lengths∘mⱼ‖ says how far the columns cancel to make that direction.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxridge.exact.direct.spectrum import Spectrum
from jaxridge.numerics.arrays import EPSILON, Array, hosted, namespace, nonzero, norms
from jaxridge.problem.accuracy import SAFETY, amplification

NO_SIGNAL = 1e-6  # of y's spread: a component below this is judged as if it were this large


@dataclass(frozen=True)
class PathError:
    spectrum: Spectrum
    noise: np.ndarray  # for each direction, the length of the columns' noise in it
    in_targets: np.ndarray  # the length of the noise that the prior's predictions carry
    # The spectrum before any re-orthogonalisation. Only its basis knows the null vectors' errors.
    reduced: Spectrum

    def floor(self, lams: np.ndarray) -> np.ndarray:
        """For each lam, the relative error that the null vectors cause, or 1 if they are in doubt.

        No estimate is reported below it.
        """
        spectrum = self.reduced
        deflation = spectrum.basis.deflation
        floor = np.where(spectrum.basis.certain, np.full(len(lams), EPSILON), 1)
        if deflation is None or not deflation.error.any():
            return floor
        # One target stands for all: it has their joint size in each direction, and any signs.
        signal = np.copysign(norms((spectrum.uz / nonzero(spectrum.y_norm)).T), spectrum.uz[:, 0])
        v = spectrum.M @ (spectrum.filter_factors(lams) * signal).T
        error = norms(spectrum.basis.drift(v, 0 * lams)) / nonzero(norms(spectrum.basis.lift(v)))
        return np.clip(error, floor, 1)

    def of_coefficients(self, lams: np.ndarray) -> np.ndarray:
        """For each lam, the relative error in the worst target."""
        spectrum = self.spectrum
        signal = namespace(spectrum.uz).hypot(spectrum.uz / nonzero(spectrum.y_norm), NO_SIGNAL)

        def relative(weights: np.ndarray) -> np.ndarray:
            size = _lengths(spectrum.filter_factors(lams) * weights, signal) * spectrum.y_norm
            return (self.of_predictions(lams, weights) / nonzero(size)).max(axis=1)

        as_penalised = np.r_[np.zeros(spectrum.n_free), 1 / spectrum.sigma]
        error = np.maximum(relative(as_penalised), relative(spectrum.kappa))
        return np.clip(error, self.floor(lams), 1)

    @cached_property
    def of_directions(self) -> np.ndarray:
        """The error in each uⱼ = A·mⱼ if it is computed from the rows: ε·κⱼ, or more if squared."""
        return EPSILON * self._amplification + self.spectrum.orthogonality

    def of_predictions(self, lams: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(lams, targets): the absolute error, on rows of these sizes in each direction."""
        spectrum = self.spectrum
        f = spectrum.filter_factors(lams)
        ones = np.ones((len(weights), 1))
        terms = _lengths(f * spectrum.kappa, spectrum.uz) + spectrum.y_norm  # of Aθ and of z
        # The formula's first term, from rounding and from the columns' noise.
        in_columns = EPSILON * spectrum.kappa + self.noise
        first = _lengths(f * weights * in_columns, ones) * np.sqrt(spectrum.mse(lams))
        # Its second term from rounding, which a Gram product magnifies by up to κⱼ once more.
        squaring = self._amplification / np.maximum(spectrum.kappa, 1)
        second = _lengths(f * weights * EPSILON * squaring, ones) * terms
        # Its second term from the noise, and from U's loss of orthogonality, which acts as a δz.
        in_rows = _lengths(f * self.noise, spectrum.uz) + spectrum.orthogonality * spectrum.y_norm
        in_rows += self.in_targets
        return SAFETY * (first + second + _lengths(f * weights, ones) * in_rows)

    @cached_property
    def _amplification(self) -> np.ndarray:
        return hosted(amplification(np.maximum(self.spectrum.kappa, 1), self.spectrum.squared))


def _lengths(rows: np.ndarray, columns: Array) -> np.ndarray:
    """‖row∘column‖ for every pair, safe from overflow."""
    down = nonzero(abs(rows).max(axis=1, initial=0))[:, None]
    across = nonzero(norms(columns))
    return np.sqrt((rows / down) ** 2 @ (columns / across) ** 2) * down * across

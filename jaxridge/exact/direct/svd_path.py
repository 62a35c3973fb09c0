"""The solutions at every lam, from one SVD that is re-orthogonalised on the rows if need be.

The SVD's directions G = F·M are nearly orthonormal even where they have few correct digits.
Computed from the rows in double-double, they pose the same problem with a condition number near 1.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import TypeVar

import jax
import numpy as np

from jaxridge.exact.direct.path_error import PathError
from jaxridge.exact.direct.spectrum import Spectrum, decompose
from jaxridge.numerics.arrays import EPSILON, Array, hosted, nonzero, norms, on_host
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import blas_threads
from jaxridge.problem.data.blocks import Block, split_mean
from jaxridge.problem.data.reduce import by_qr
from jaxridge.problem.data.rows import Data, Rows, block_rows
from jaxridge.problem.data.summary import Summary, centre
from jaxridge.problem.factors.reduced import Basis, Linear
from jaxridge.problem.model.features import Features
from jaxridge.problem.model.options import Model
from jaxridge.problem.objective import Params
from jaxridge.problem.quadratic import Problem, pose
from jaxridge.support import checks

Record = TypeVar("Record")
FINE = 1e-11  # a relative error that is not worth a pass over even a few rows
ACCEPTABLE = 1e-8  # and one that is not worth a pass over many
POOR = 1e-6  # and one beyond which a path would warn, and so is worth any pass
DEAR = 1e10  # rows × features², from which that pass takes a minute or more
CHEAP = 100_000  # rows × features, up to which that pass takes a few milliseconds


@dataclass(frozen=True)
class SvdPath:
    summary: Summary
    model: Model
    problem: Problem
    spectrum: Spectrum
    reduced: Spectrum  # the same, as it was before any re-orthogonalisation
    inner: Problem | None = None  # if it was re-orthogonalised: the problem in G

    @staticmethod
    def of(summary: Summary, model: Model, problem: Problem | None = None) -> SvdPath:
        problem = problem or pose(summary, model)
        with blas_threads(problem.A):
            spectrum = decompose(problem)
        return SvdPath(summary, model, problem, spectrum, spectrum)

    def hosted(self) -> SvdPath:
        """A path that is kept, or read in extended precision, cannot stay on a device."""
        if on_host(self.summary.z):
            return self
        summary = self.summary.hosted()
        old = self.spectrum
        steps = tuple(_hosted(step) for step in old.basis.steps)
        spectrum = replace(_hosted(old), basis=replace(old.basis, steps=steps))
        return SvdPath(summary, self.model, self._posed(summary), spectrum, spectrum)

    def with_summary(self, summary: Summary) -> SvdPath:
        return SvdPath.of(summary, self.model, self._posed(summary))

    def _posed(self, summary: Summary) -> Problem:
        """On these rows, but with the same penalty even if the model standardises."""
        return replace(pose(summary, self.model), penalty=self.problem.penalty)

    @cached_property
    def features(self) -> Features:
        return self.summary.features

    @cached_property
    def errors(self) -> PathError:
        noise = hosted(self.summary.noise)
        if noise is None:
            in_directions = 0 * self.spectrum.kappa
        elif self.spectrum.basis.dual is None:
            in_directions = norms(noise[:, None] * self.lifted[: len(noise)])
        else:  # wide rows have no lift to spare, so every column counts as the noisiest
            lengths = self.problem.lengths[: len(noise)]
            in_directions = (noise * (lengths > 0) / nonzero(lengths)).max() * self.spectrum.kappa
        in_targets = np.zeros(len(self.problem.c))
        if noise is not None and self.problem.prior is not None:
            in_targets = norms(noise[:, None] * hosted(self.problem.prior))
        return PathError(self.spectrum, in_directions, in_targets, self.reduced)

    def error(self, lams: np.ndarray) -> np.ndarray:
        """For each lam, an estimate of the coefficients' relative error, in the worst target."""
        error = self.errors.of_coefficients(lams)
        if self.problem.prior is None:
            return error
        thetas = (self.spectrum.theta(lam)[0] for lam in lams[:, None])
        return error * [self.problem.magnification(theta) for theta in thetas]

    def accurate(self, data: Data | None, lams: np.ndarray) -> SvdPath:
        """Re-orthogonalised, if these lams need it and there are rows to read again."""
        if data is None:
            return self
        p = len(self.problem.d)
        allowed = POOR if data.n_rows * p**2 > DEAR else ACCEPTABLE
        if data.n_rows * p <= CHEAP and not data.device:
            allowed = FINE
        return self.reorthogonalised(data) if self.error(lams).max() > allowed else self

    def reorthogonalised(self, data: Data) -> SvdPath:
        old = self.spectrum
        # The error of a wide problem lies in the span of its rows, which this would keep.
        if self.inner is not None or old.basis.dual or not len(old.uz):
            return self
        if not on_host(self.summary.z):
            return self.hosted().reorthogonalised(data)
        T = old.basis.lift(old.M * np.r_[np.ones(old.n_free), old.sigma])
        blocks = data.blocks(block_rows(len(T), 2**15))
        summary = by_qr(centre(*self._exactly(block, T), block.weight) for block in blocks)
        penalised = [0.0] * old.n_free + [1.0] * len(old.sigma)
        model = Model.of(fit_intercept=self.problem.centred, penalty_factor=penalised)
        new = decompose(inner := pose(summary, model))
        if new.U.shape[1] != len(old.uz):
            return self
        new = replace(new, basis=Basis((Linear(T),)), condition=old.condition)
        return replace(self, spectrum=new, inner=inner)

    def path(self, lams: np.ndarray) -> Params:
        """The coefficients, (lams, targets, features), and the intercepts."""
        size = 4 * len(lams) * len(self.problem.d) * len(self.problem.c)
        checks.fits_in_memory(size, "The coefficients of this path", "Use fewer lams.")
        if self.inner is None:
            return self.problem.params(self.spectrum.theta(lams))
        each = (self.at(np.full(len(self.problem.c), lam))[0] for lam in lams)
        return Params(*map(np.stack, zip(*each)))

    def at(self, lam: np.ndarray) -> tuple[Params, Params | None]:
        """At one lam for each target, with further digits if predictions would cancel the first."""
        problem = self.problem
        p = problem.n_features
        v = self.spectrum.at(lam)
        theta = Double.of(self.spectrum.basis.lift(v))
        params = problem.params(theta.high)
        if not problem.cancels(theta.high):
            return params, None
        mean = problem.mean
        intercept = Double.of(0.0)
        if self.inner is not None:
            theta = Double.of(self._T).times(v)
            intercept += self.inner.params(v).intercept
        w = theta[:p] + (0.0 if problem.prior is None else problem.prior)
        intercept += theta[p] if problem.ones else mean[p:] - (w * mean[:p, None]).sum()
        return Params(w.high.T, intercept.high), Params(w.low.T, intercept.low)

    def directions(self, block: Rows) -> tuple[Array, Array]:
        """These rows' values along the spectrum's directions, and their centred targets."""
        if self.inner is not None:
            G, z = self.inner.rows(*self._exactly(block.fetch(), self._T))
            return G @ self.spectrum.M, z
        problem = self.problem
        p = problem.n_features
        F = Block.of(block, self.features, *self._centring)
        U = F.times(self.lifted[:p])
        if problem.ones:
            U += self.lifted[p:]
        z = block.Y - problem.origin[p:] - problem.shift[p:]
        if problem.prior is not None:
            z -= F.times(problem.prior)
        return U, z

    @cached_property
    def direction_error(self) -> float:
        """The largest error in `directions`, relative to their root mean square."""
        error = self.errors.of_directions
        if self.inner is None:  # monomials are rounded before they are centred
            p = self.problem.n_features
            mean = (self.problem.origin + self.problem.shift)[:p]
            offset = self._centring[1] if self.features.linear else mean
            error = error + EPSILON * norms(offset[:, None] * self.lifted[:p]) + self.errors.noise
        return float(error.max(initial=0))

    @cached_property
    def lifted(self) -> Array:
        return self.spectrum.basis.lift(self.spectrum.M)

    @cached_property
    def _centring(self) -> tuple[np.ndarray, np.ndarray]:
        p = self.problem.n_features
        return split_mean(self.problem.mean[:p], self.summary.deviation, self.features)

    @property
    def _T(self) -> Array:
        """From the unknowns of the re-orthogonalised problem to θ."""
        (step,) = self.spectrum.basis.steps
        assert isinstance(step, Linear)
        return step.T

    def _exactly(self, block: Rows, T: Array) -> tuple[np.ndarray, np.ndarray]:
        """The problem's rows times T, and its targets, each rounded only once."""
        problem = self.problem
        p = problem.n_features
        mean = problem.mean
        F = self.features.expand_exactly(block.X) - mean[:p]
        z = Double.of(block.Y) - mean[p:]
        if problem.prior is not None:
            z -= F.times(problem.prior)
        return Double.join([F, np.ones((block.n_rows, len(T) - p))], 1).times(T).high, z.high


def _hosted(record: Record) -> Record:
    """A dataclass or a named tuple, with each of its arrays fetched."""
    if not is_dataclass(record) or isinstance(record, type):
        return jax.device_get(record)
    return replace(
        record, **jax.device_get({f.name: getattr(record, f.name) for f in fields(record)})
    )

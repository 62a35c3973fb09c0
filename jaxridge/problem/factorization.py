"""A problem at one lam, reduced and factorised: its minimiser, and the digits of that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxridge.numerics.arrays import Array, Scalar, epsilon, namespace, norms
from jaxridge.problem import accuracy
from jaxridge.problem.dual import Basis, reduced_form
from jaxridge.problem.factor import Factor, amplification, factorize
from jaxridge.problem.model.penalty import Matrix
from jaxridge.problem.quadratic import Problem
from jaxridge.problem.standard_form import null_projector

MAX_CLEAR = 1e6  # the condition number up to which a dropped column is clearly a dependent one


@dataclass(frozen=True)
class Factorization:
    problem: Problem
    lam: Scalar
    basis: Basis  # from the unknowns of the reduced problem to θ
    factor: Factor  # of the reduced problem

    @staticmethod
    def of(problem: Problem, lam: Scalar) -> Factorization:
        reduced, basis = reduced_form(problem)
        return Factorization(problem, lam, basis, factorize(reduced, lam))

    @staticmethod
    def unreduced(problem: Problem, lam: Scalar) -> Factorization:
        """Of the problem as it stands, with no change of unknowns that could go wrong."""
        certain = problem.null is None or problem.null.certain
        return Factorization(problem, lam, Basis(certain=certain), factorize(problem, lam))

    def minimiser(self) -> Array:
        return self.basis.lift(self.factor.minimiser())

    def solve(self, g: Array) -> Array:
        """H⁻¹g, for H = AᵀA + lam·LᵀL, among the θ that the basis reaches."""
        return self.basis.lift(self.factor.shortest(self.factor.solve(self.basis.lower(g))))

    def digits(
        self,
        theta: Array,
        noise: Array | None = None,
        *,
        precision: float | None = None,
        correction: Array | None = None,
    ) -> Array:
        """`accuracy.digits` of the minimiser, or with a `precision`, of a θ that was refined."""
        xp = namespace(theta)
        kappa = self.factor.condition
        if noise is not None:  # a summary's has no entry for the intercept
            noise = xp.pad(noise, (0, len(theta) - len(noise)))
        # Refinement takes its gradients from the rows, which undoes the squaring of a Gram product.
        squared = self.factor.squared and precision is None
        found = accuracy.digits(
            self.problem,
            self.lam,
            theta,
            self.solve,
            precision=precision,
            noise=noise,
            squared=amplification(kappa, True) / kappa**2 if squared else 0.0,
            correction=correction,
            drift=self._drift(theta, noise),
        )
        # Where the null space is known, it is gone already. A column that the factor drops all the
        # same is a real direction, too short for this dtype.
        trusted = self.factor.keep.all() | (self.problem.null is None) & (kappa <= MAX_CLEAR)
        return xp.where(trusted & self.basis.certain, found, 0)

    def _drift(self, theta: Array, noise: Array | None) -> Array:
        """The error along the null space, which comes from not knowing that space exactly."""
        basis = self.basis
        drift = 0 * theta
        if self.factor.null is not None:
            drift += namespace(theta).abs(basis.lift(self.factor.drift()))
        if basis.deflation is not None:
            drift += basis.drift(self.factor.minimiser())
        null = self.problem.null
        if isinstance(self.problem.penalty, Matrix) and null and len(null.dependent):
            # Refinement, and a solve without the standard form, can both leave the least penalty.
            drift = np.maximum(drift, np.abs(null_projector(self.problem) @ theta))
        if basis.Q is not None:
            # At the minimum LᵀLθ = Aᵀu for some u. So an error δA moves LᵀLθ by δAᵀu.
            A = self.problem.A
            L = self.problem.penalty
            u = A @ self.solve(L.adjoint(L @ theta))
            in_columns = epsilon(theta) * self.problem.lengths + (0 if noise is None else noise)
            drift += basis.drift_off_span(in_columns)[:, None] * norms(u)[None]
        return drift

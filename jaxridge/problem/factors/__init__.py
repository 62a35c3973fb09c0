"""Factors of the Hessian H = AᵀA + lam·LᵀL, each written once for NumPy and for JAX.

`Cholesky` is quick. `QR` keeps twice the digits, and works on the `full_rank_form` of a problem.
"""

from typing import Protocol

from jaxridge.numerics.arrays import Array, Scalar


class Factor(Protocol):
    """At one lam."""

    @property
    def lam(self) -> Scalar: ...

    @property
    def minimiser(self) -> Array:
        """θ, with a column for each target. Where several fit alike, the one of least penalty."""

    @property
    def condition(self) -> Scalar:
        """An estimate of 1 / the least singular value of [A; √lam·L], with unit columns."""

    def solve(self, g: Array) -> Array:
        """H⁻¹g, among the θ that a minimiser can be."""

    def digits(self) -> Array:
        """An estimate of the minimiser's correct digits, in its worst target."""

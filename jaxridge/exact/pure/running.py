"""Running totals that lose no digits to many small terms: a sum, and a triangular factor."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxridge.numerics.arrays import Array, constant
from jaxridge.numerics.control import unless
from jaxridge.numerics.triangular import triangle

FEW_BATCHES = 32  # too few for the rounding errors of their QRs to add up


class Compensated(NamedTuple):
    """A running sum, and what rounding has so far added to it (Kahan, 1965)."""

    total: Array
    excess: Array

    def plus(self, term: Array) -> Compensated:
        term = term - self.excess
        total = self.total + term
        return Compensated(total, constant((total - self.total) - term))


class ScatterFactor(NamedTuple):
    """Σ sᵢ‖xᵢ·w − yᵢ‖² over centred rows, as ‖Rw − z‖² + c."""

    R: Array
    z: Array
    c: Array

    def joined(self, *others: ScatterFactor) -> ScatterFactor:
        """Of all the rows, with a triangular R."""
        R, z, c = zip(self, *others)
        both = ScatterFactor(*triangle(jnp.vstack(R), jnp.vstack(z)))
        return both._replace(c=sum(c, both.c))


class Factors(NamedTuple):
    """The scatter in two parts, since a QR cannot be compensated as a sum can.

    A small batch loses its digits beside a large factor. So batches join the recent part, which
    joins the old one every √n of them, and the error grows as √n and not as n.
    """

    old: ScatterFactor
    recent: ScatterFactor
    n: Array

    def plus(self, *others: ScatterFactor) -> Factors:
        held = Factors(self.old, self.recent.joined(*others), self.n + 1)
        period = jnp.maximum(jnp.sqrt(held.n.astype(jnp.float32)).astype(jnp.int32), FEW_BATCHES)

        def emptied() -> Factors:
            return Factors(held.whole(), jax.tree.map(jnp.zeros_like, held.recent), held.n)

        return unless(held.n % period != 0, held, emptied)

    def whole(self) -> ScatterFactor:
        return unless(self.n < FEW_BATCHES, self.recent, lambda: self.old.joined(self.recent))

"""How the rounding of the inputs carries over to the features, and to combinations of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxridge.numerics.arrays import EPSILON, Array, hosted
from jaxridge.problem import rank
from jaxridge.problem.data.rows import Layout, Rows
from jaxridge.problem.model.features import Features

FAR = 16  # deviations from 0. Nearer, an input's rounding is too small to be worth a pass
FLOAT64 = rank.ROUNDINGS * rank.roundoff(np.float64)  # the uncertainty of a float64 input


def input_roundoff(layout: Layout) -> np.ndarray:
    """Of each input's dtype. The markers of missing values and the codes of levels have none."""
    roundoff = np.zeros(len(layout.inputs))
    roundoff[: len(roundoff) - len(layout.levels) - layout.markers] = layout.roundoff or EPSILON / 2
    return roundoff


def input_uncertainty(rows: Rows, layout: Layout, examined: np.ndarray) -> np.ndarray:
    """`rank.uncertainty` of each input. Only the `examined` ones can prove to be whole numbers."""
    roundoff = input_roundoff(layout)
    found = rank.ROUNDINGS * roundoff
    whole = np.flatnonzero(examined)
    for block in rows.blocks(rows.block_size(len(found))) if len(whole) else ():
        whole = whole[hosted(rank.uncertainty(block.counted().X[:, whole], roundoff[whole])) == 0]
        if len(whole) == 0:
            break
    found[whole] = 0
    return found


def far_inputs(features: Features, n_inputs: int, deviation: Array, mean: Array) -> np.ndarray:
    """Which inputs enter a feature whose offset makes its rounding large beside its variation."""
    far = np.flatnonzero(np.abs(mean) > FAR * deviation)
    sources = features.made_of(n_inputs) if len(far) else []
    inputs = np.zeros(n_inputs, bool)
    inputs[[i for j in far for i in sources[j]]] = True
    return inputs


def feature_uncertainty(features: Features, uncertainty: np.ndarray) -> np.ndarray:
    """The relative errors of a product's factors add up."""
    if features.linear:
        return np.concatenate(
            [uncertainty, np.zeros(features.count(len(uncertainty)) - len(uncertainty))]
        )
    return np.array(
        [uncertainty[list(inputs)].sum() for inputs in features.made_of(len(uncertainty))]
    )


@dataclass(frozen=True)
class Noise:
    """Bounds on the root mean square of the errors, in the units of `gram` and `mean`."""

    features: Features
    uncertainty: np.ndarray  # of each input
    gram: Array  # of the centred features
    mean: np.ndarray

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """The root mean square of each feature."""
        return np.hypot(np.sqrt(abs(hosted(self.gram.diagonal()))), self.mean)

    @cached_property
    def columns(self) -> np.ndarray:
        return feature_uncertainty(self.features, self.uncertainty) * self.magnitudes

    def combinations(self, W: np.ndarray) -> np.ndarray:
        """For each column of F·W.

        The terms' errors are added, as in the worst case. That is up to the root of their number
        more than `rank.reveal` allows to columns whose errors it takes as independent.

        A relative error in an input x moves a polynomial P by that much of x·∂P/∂x. The terms of
        that derivative cancel as P's own do, so this is far less than the terms' errors together.
        """
        if self.features.linear:
            return self.columns @ abs(W)
        total = EPSILON**0.5 * self.columns @ abs(W)  # as far as the Gram matrix resolves the rest
        for k, (used, powers) in self._powers.items():
            derivative = powers[:, None] * W[used]
            variance = abs((derivative * (self.gram[np.ix_(used, used)] @ derivative)).sum(axis=0))
            size = np.hypot(np.sqrt(variance), self.mean[used] @ derivative)
            total += self.uncertainty[k] * size
        return total

    def in_float64(self) -> Noise:
        """The part that is there even if the inputs' own dtype lost nothing."""
        return replace(self, uncertainty=np.minimum(self.uncertainty, FLOAT64))

    @cached_property
    def _powers(self) -> dict[int, np.ndarray]:
        """For each input, the features that hold it, and to what power."""
        held = defaultdict(list)
        for j, inputs in enumerate(self.features.made_of(len(self.uncertainty))):
            for k, power in Counter(inputs).items():
                held[k].append((j, power))
        return {k: np.array(pairs).T for k, pairs in held.items()}

"""The rows of a table of coefficients, as combinations of the terms, and which are estimable.

The terms are the intercept, and then the coefficients. A combination is estimable if it is the same
for every minimiser, that is, if it is 0 on the null space of the data and the penalty together.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxridge.inputs.columns import level_text
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.model.options import Model
from jaxridge.support import checks


@dataclass(frozen=True)
class Contrasts:
    """Each term as it is, but for the levels of some categories, which lose their baseline's."""

    count: int  # of the terms
    categories: dict[str, slice]  # among the terms
    baselines: dict[str, int]  # likewise

    @staticmethod
    def of(layout: Layout, model: Model, baseline: Mapping[str, object] | None = None) -> Contrasts:
        encoding = layout.encoding
        features = layout.features(model)
        count = 1 + features.count(len(layout.inputs))
        edges = np.cumsum([count - sum(features.levels), *features.levels]).tolist()
        spans = itertools.starmap(slice, itertools.pairwise(edges))
        categories = dict(zip(encoding.categories, spans))
        if not isinstance(baseline, Mapping | None):
            raise ValueError(f'baseline must be a dict like {{"region": "north"}}: {baseline!r}.')
        if baseline and not categories:
            raise ValueError("baseline names a level of a category, and this model has none.")
        baselines = {}
        for name, level in (baseline or {}).items():
            checks.known("category in baseline:", [str(name)], categories)
            place = encoding.place_of(str(name), level_text(level))
            baselines[str(name)] = categories[str(name)].start + place
        return Contrasts(count, categories, baselines)

    def differences(self, category: str) -> sparse.csr_array:
        """A row for each of its levels, less its baseline."""
        levels = np.arange(self.count)[self.categories[category]]
        identity = sparse.eye_array(self.count, format="csr")
        return identity[levels] - identity[np.full(len(levels), self.baselines[category])]

    def mean(self, category: str) -> sparse.csr_array:
        """One row, for the mean of its levels."""
        row = np.zeros((1, self.count))
        row[:, self.categories[category]] = 1
        return sparse.csr_array(row / row.sum())

    def of_terms(self, terms: np.ndarray) -> np.ndarray:
        """For values whose first axis is the terms."""
        found = terms.copy()
        for name, baseline in self.baselines.items():
            found[self.categories[name]] -= terms[baseline]
        return found

    def estimable(self, null: np.ndarray, error: np.ndarray) -> np.ndarray:
        """A constant may always pass from a category's levels to the intercept, and the fit settles
        that by convention. So a level is judged about their mean, and the intercept with it."""
        moved = self.of_terms(null)
        error = error.copy()
        for name, levels in self.categories.items():
            mean = null[levels].mean(axis=0)
            moved[0] += mean
            if name not in self.baselines:
                moved[levels] -= mean
            error[0] += error[levels].max()
            error[levels] += error[levels].max()
        return abs(moved).max(axis=1, initial=0) <= error

"""Each row's held-out prediction, computed on request from the rows that a path was made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxridge.numerics.arrays import hosted
from jaxridge.problem.data.rows import Data, block_rows


@dataclass
class HeldOut:
    """Refers to the user's rows, which are neither copied nor pickled."""

    data: Data | None
    # For the rows that count, at each of some lams: (rows, lams, targets), NaN if never held out.
    residuals: Callable[[np.ndarray], np.ndarray] | None
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # from inputs, at each lam

    def __getstate__(self) -> dict[str, None]:
        return dict.fromkeys(vars(self))

    def __call__(self, lam: np.ndarray) -> np.ndarray:
        """(rows, targets), at one lam for each target."""
        if self.data is None or self.residuals is None or self.predict is None:
            raise ValueError(
                "held_out needs the rows, which a pickled path does not keep, nor one from REML on "
                "a large category. Use ridge_path with folds, such as cv=5."
            )
        lams, which = np.unique(lam, return_inverse=True)
        residuals = self.residuals(lams)[:, which, np.arange(len(lam))]
        parts = []
        start = 0
        for chunk in self.data.chunks():
            chunk = chunk.fetch()
            counts = np.ones(chunk.n_rows, bool) if chunk.weight is None else chunk.weight > 0
            found = chunk.Y.astype(float)
            found[counts] -= residuals[start : (start := start + int(counts.sum()))]
            if not counts.all():  # a row of weight 0 is held out of every fit
                blocks = chunk.take(~counts).blocks(block_rows(chunk.X.shape[1]))
                found[~counts] = np.concatenate(
                    [self.predict(hosted(block.X), lam) for block in blocks]
                )
            parts.append(found)
        return np.concatenate(parts)

"""Each row's held-out prediction, computed on request from the rows that a path was made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from jaxridge.numerics.arrays import hosted
from jaxridge.problem.data.rows import Data, Rows, block_rows


@dataclass
class HeldOut:
    """Refers to the user's rows, which are neither copied nor pickled."""

    data: Data | None = None
    # For the rows that count, at each of some lams: (rows, lams, targets), NaN if never held out.
    residuals: Callable[[np.ndarray], np.ndarray] | None = None
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # from inputs and lams

    def __getstate__(self) -> dict[str, None]:
        return dict.fromkeys(vars(self))

    def __call__(self, lam: np.ndarray) -> np.ndarray:
        """(rows, targets), at one lam for each target."""
        if self.data is None or self.residuals is None or self.predict is None:
            raise ValueError(
                "held_out needs the rows, which a pickled path does not keep, nor one from REML on "
                "a large category: use ridge_path with folds, such as cv=5. With penalty_groups, "
                "only scikit-learn's cross_val_predict holds rows out of the search too."
            )
        lams, which = np.unique(lam, return_inverse=True)
        residuals = self.residuals(lams)[:, which, np.arange(len(lam))]
        parts = []
        start = 0
        for chunk in self.data.chunks():
            chunk = chunk.fetch()
            counts = is_counted(chunk)
            found = chunk.Y.astype(float)
            found[counts] -= residuals[start : (start := start + int(counts.sum()))]
            if not counts.all():  # a row of weight 0 is held out of every fit
                blocks = chunk.take(~counts).blocks(block_rows(chunk.X.shape[1]))
                found[~counts] = np.concatenate(
                    [self.predict(hosted(block.X), lam) for block in blocks]
                )
            parts.append(found)
        return np.concatenate(parts)


def is_counted(rows: Rows) -> np.ndarray:
    """For each row, whether its weight is above 0."""
    return np.ones(rows.n_rows, bool) if rows.weight is None else np.asarray(rows.weight) > 0


def mean_by_row(
    splits: Iterable[tuple[slice | np.ndarray, np.ndarray]], data: Data, lams: np.ndarray
) -> np.ndarray:
    """From each split's held-out rows and their residuals. NaN for a row that none holds out."""
    total = np.zeros((data.n_rows, len(lams), len(data.layout.targets)))
    times = np.zeros(len(total))
    for places, residuals in splits:
        index = np.arange(len(total))[places]
        np.add.at(total, index, residuals)
        np.add.at(times, index, 1)
    return total / np.where(times > 0, times, np.nan)[:, None, None]

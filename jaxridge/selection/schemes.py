"""Cross-validation by any scheme, and the choice of lam from its errors."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.numerics.arrays import Array, Scalar, nonzero
from jaxridge.numerics.double import power_of_two
from jaxridge.problem.data.rows import Data
from jaxridge.selection.scores import EACH, Scores, pooled, relative, with_means
from jaxridge.support import checks
from jaxridge.support.status import DataWarning, GridEdgeWarning, warn

MIN_FOLD_ROWS = 8  # in folds smaller than this, targets may seem sorted by chance
KRYLOV_FOLDS = 5  # what cv="auto" means where leave-one-out is too costly
NAMES = {"loo": "leave-one-out", "gcv": "GCV", "reml": "REML"}
RULES = ("min", "1se")
FLAT = 1e-8  # errors that differ by less than this, relatively, are equal but for rounding


class Splitter(Protocol):
    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Iterable: ...


CV: TypeAlias = str | int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None


class Split(NamedTuple):
    rows: Callable[[], tuple[Data, Data]]  # to train on, and to hold out. They are copies
    places: slice | np.ndarray  # of the held-out rows, among those that count


class Fold(NamedTuple):
    """What any solver finds on one split."""

    # Of the held-out rows, and of their targets:
    n_rows: int
    weight: Scalar
    mean: Array
    deviation: Array
    # Of the fit without them:
    error: np.ndarray  # (lams, targets): its MSE on them
    rounding: np.ndarray  # likewise: the error in its residuals
    floor: np.ndarray  # (lams,): the least relative error to claim for the MSE
    y_norm: Array  # the size of its own targets


class Scheme:
    """`cv` as a user gives it: a name, a number of folds, a splitter, splits, or None."""

    def __init__(
        self,
        cv: CV,
        groups: ArrayLike | None,
        data: Data,
        *,
        krylov: bool,
        per_target: bool = False,
    ) -> None:
        self.per_target = per_target
        self.data = data
        self._automatic = isinstance(cv, str) and cv == "auto"
        self._in_order = isinstance(cv, Integral) or (
            type(cv).__name__ == "KFold" and not getattr(cv, "shuffle", True)
        )
        if self._automatic:
            cv = KRYLOV_FOLDS if krylov else "loo"
        if isinstance(cv, str):
            checks.known("cv", [cv], ["auto", *NAMES])
            self.name = NAMES[cv]
        elif isinstance(cv, Integral):
            cv = int(checks.integer("cv", cv, minimum=2))
            self.name = f"{cv}-fold"
        elif cv is None or hasattr(cv, "split") or isinstance(cv, Iterable):
            self.name = type(cv).__name__ if hasattr(cv, "split") else "held-out"
        else:
            raise ValueError(f'cv must be "loo", "gcv", "reml", a number or a splitter: {cv!r}.')
        if cv is not None and hasattr(cv, "split") and not isinstance(cv, str):
            rows = data.where_they_lie("a splitter")
            cv = cv.split(rows.X, data.layout.shape(rows.Y), groups)
        elif groups is not None:
            raise ValueError("groups need a splitter that reads them, such as cv=GroupKFold(5).")
        # Listed, so that every degree meets the same splits.
        self.cv = cv if cv is None or isinstance(cv, str | int) else list(cv)
        if isinstance(self.cv, list) and any(np.isscalar(split) for split in self.cv):
            raise ValueError("cv must list (train, test) pairs. For labels, use PredefinedSplit.")

    @property
    def edges(self) -> list[int] | None:
        """Of consecutive folds, as scikit-learn's KFold cuts the rows that count."""
        if not isinstance(k := self.cv, int):
            return None
        if k > (n := self.data.n_rows):
            raise ValueError(f"cv={k} needs at least {k} rows, but there are {n} sample(s).")
        return [i * (n // k) + min(i, n % k) for i in range(k + 1)]

    def splits(self) -> Iterator[Split]:
        """Those that hold some row out. Consecutive folds need not have the rows in memory."""
        data = self.data

        def cut(start: int, stop: int) -> tuple[Data, Data]:
            return data.without(start, stop), data.between(start, stop)

        if self.edges and not self._automatic:
            for ends in itertools.pairwise(self.edges):
                yield Split(functools.partial(cut, *ends), slice(*ends))
            return
        rows = data.where_they_lie("a splitter")
        counts = rows.is_counted
        every = np.arange(rows.n_rows)
        places = np.cumsum(counts) - 1

        def take(train: np.ndarray, test: np.ndarray) -> tuple[Data, Data]:
            first, second = (
                replace(data, source=rows.take(i), n_rows=len(i)) for i in (train, test)
            )
            return first, second

        for split in self.cv if isinstance(self.cv, list) else self._dealt(every[counts]):
            train, test = (every[np.asarray(part) if len(part) else slice(0)] for part in split)
            train = train[counts[train]]
            test = test[counts[test]]
            if len(test) and not len(train):
                raise ValueError("A training split has no rows with a weight above zero.")
            if len(test):
                yield Split(functools.partial(take, train, test), places[test])

    def _dealt(self, counted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows' order must not matter, as it would in a sorted table."""
        shuffled = np.random.RandomState(0).permutation(counted)
        parts = [np.sort(part) for part in np.array_split(shuffled, KRYLOV_FOLDS)]
        for i, part in enumerate(parts):
            yield np.concatenate(parts[:i] + parts[i + 1 :]), part

    def pooled(self, folds: list[Fold], deviation: Array) -> Scores:
        """The mean squared error over all held-out rows, with each split as one observation of it.

        `deviation` is that of each target, in all the rows.
        """
        if not folds:
            raise ValueError("cv gave no split with held-out rows.")
        if self._in_order:
            _warn_if_sorted(folds)
        average = functools.partial(np.average, axis=0, weights=[fold.weight for fold in folds])
        errors = np.array([with_means(fold.error, deviation) for fold in folds])
        unit = power_of_two(errors.max(axis=0))
        scores = pooled(average(errors / unit), average((errors / unit) ** 2), len(folds), unit)
        error = scores.error[:, EACH]
        rounding = average([fold.rounding * np.sqrt(fold.error) for fold in folds])
        rounding /= nonzero(np.sqrt(error))
        y_norm = np.max([fold.y_norm for fold in folds], axis=0)
        floor = np.max([fold.floor for fold in folds], axis=0)
        return scores._replace(rounding=relative(rounding, error, y_norm, floor))


def _warn_if_sorted(folds: list[Fold]) -> None:
    """If each fold's targets lie beyond the last one's."""
    steps = np.diff([fold.mean for fold in folds], axis=0)
    spreads = [fold.deviation for fold in folds]
    least = min(fold.n_rows for fold in folds)
    spread = np.minimum(spreads[1:], spreads[:-1])
    ordered = ((steps >= spread).all(axis=0) | (-steps >= spread).all(axis=0)) & steps.any(axis=0)
    if least * len(folds) >= 2 * MIN_FOLD_ROWS and least >= MIN_FOLD_ROWS / 2 and ordered.any():
        warn(
            "The rows seem to be sorted by the target, so each fold is predicted from rows unlike "
            "its own. Shuffle them: cv=KFold(5, shuffle=True), or --shuffle.",
            DataWarning,
        )


def lowest(lams: np.ndarray, error: np.ndarray) -> np.ndarray:
    """For each column, the index of the least error. A tie goes to the larger lam."""
    if not np.isfinite(error).any(axis=0).all():
        raise ValueError("The cross-validation error is not finite at any lam. Rescale the data.")
    least = np.nanmin(error, axis=0)
    return largest_within(lams, error, np.where(is_flat(error), np.inf, least))


def is_flat(error: np.ndarray) -> np.ndarray:
    """For each column, whether every lam has the same error."""
    return error.max(axis=0) <= (1 + FLAT) * error.min(axis=0)


def largest_within(lams: np.ndarray, error: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return np.argmax(np.where(error <= limit, lams[:, None], -1), axis=0)


def one_se_limit(scores: Scores, best: np.ndarray) -> np.ndarray:
    """The least error plus its standard error, which a single split does not have."""
    columns = np.arange(len(best))
    return scores.error[best, columns] + np.nan_to_num(scores.se[best, columns])


def warn_at_edge(lams: np.ndarray, chosen: np.ndarray) -> None:
    """Nothing lies below 0, so a choice of 0 is at no edge."""
    for edge, side in [(lams.min(), "smallest"), (lams.max(), "largest")]:
        if np.ptp(lams) > 0 and edge > 0 and np.any(chosen == edge):
            warn(
                f"The best lam, {edge:g}, is at the edge of the grid: it is the {side} given. "
                "Give a wider grid of lams.",
                GridEdgeWarning,
            )

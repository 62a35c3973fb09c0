"""Cross-validation by any scheme, and the choice of lam from its errors."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.numerics.arrays import hosted, norms
from jaxridge.problem.data import reduce
from jaxridge.problem.data.rows import Data, Rows
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Matrix
from jaxridge.selection import folds
from jaxridge.selection.held_out import is_counted, mean_by_row
from jaxridge.selection.loo.residuals import LeaveOneOut
from jaxridge.selection.reml import Likelihood
from jaxridge.selection.scores import Scores, gcv
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning, DataWarning, GridEdgeWarning, warn

MIN_FOLD_ROWS = 8  # in folds smaller than this, targets may seem sorted by chance
KRYLOV_FOLDS = 5  # what cv="auto" means where leave-one-out is too costly
NAMES = {"loo": "leave-one-out", "gcv": "GCV", "reml": "REML"}
RULES = ("min", "1se")
FLAT = 1e-8  # errors that differ by less than this, relatively, are equal but for rounding


class Splitter(Protocol):
    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Iterable: ...


CV: TypeAlias = str | int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | None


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
        self._per_target = per_target
        self.data = data
        self._folds = list[Summary]()
        self._automatic = isinstance(cv, str) and cv == "auto"
        if self._automatic:
            cv = KRYLOV_FOLDS if krylov else "loo"
        self._in_order = isinstance(cv, Integral) or (
            type(cv).__name__ == "KFold" and not getattr(cv, "shuffle", True)
        )
        if isinstance(cv, str):
            checks.known("cv", [cv], ["auto", *NAMES])
            self.name = NAMES[cv]
        elif isinstance(cv, Integral):
            self.name = f"{checks.integer('cv', cv, minimum=2)}-fold"
        elif cv is None or hasattr(cv, "split") or isinstance(cv, Iterable):
            self.name = type(cv).__name__ if hasattr(cv, "split") else "held-out"
        else:
            raise ValueError(f'cv must be "loo", "gcv", "reml", a number or a splitter: {cv!r}.')
        if cv is not None and hasattr(cv, "split") and not isinstance(cv, str):
            rows = data.collect("a splitter")
            cv = cv.split(rows.X, data.layout.shape(rows.Y), groups)
        elif groups is not None:
            raise ValueError("groups need a splitter that reads them, such as cv=GroupKFold(5).")
        # Listed, so that every degree meets the same splits.
        self.cv = cv if cv is None or isinstance(cv, str | int | Integral) else list(cv)
        if isinstance(self.cv, list) and any(np.isscalar(split) for split in self.cv):
            raise ValueError("cv must list (train, test) pairs. For labels, use PredefinedSplit.")

    def indices(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For folds and splitters: which of the data's rows to train on, and which to hold out."""
        if isinstance(self.cv, list):
            yield from self.cv
            return
        counted = np.flatnonzero(is_counted(rows))
        assert self.cv is not None
        if (k := int(self.cv)) > len(counted):
            raise ValueError(f"cv={k} needs at least {k} rows, but there are {len(counted)}.")
        if self._automatic:  # the rows' order must not matter, as it would in a sorted table
            counted = np.random.RandomState(0).permutation(counted)
        parts = [np.sort(part) for part in np.array_split(counted, k)]
        targets = [hosted(rows.Y)[part].astype(float) for part in parts]
        means = [Y.mean(axis=0) for Y in targets]
        spreads = [norms(Y - mean) / len(Y) ** 0.5 for Y, mean in zip(targets, means)]
        _warn_if_sorted(means, spreads, len(parts[-1]))
        for i, part in enumerate(parts):
            yield np.concatenate(parts[:i] + parts[i + 1 :]), part

    def regression(self, model: Model) -> DirectRegression:
        """The folds' summaries merge into the whole one, so k-fold reads the rows only once."""
        if not isinstance(self.cv, Integral):
            summary = reduce.summarize(self.data, model, scored=True)
            return DirectRegression(model, summary, self.data)
        reduce.check_size(self.data, model)
        self._folds = folds.consecutive(self.data, model, int(self.cv))
        whole = self._folds[0].merge(*self._folds[1:])
        if whole.null is not None and (whole.null.error[:-1].any() or not whole.squared):
            whole = reduce.summarize(self.data, model, scored=True)  # only the rows can settle it
        return DirectRegression(model, whole, self.data)

    def refined(self, svd: SvdPath, lams: np.ndarray, *, open_ended: bool) -> np.ndarray:
        """REML costs so little at any lam that the grid can gain its very best."""
        if self.cv != "reml":
            return lams
        penalty = svd.problem.penalty
        if isinstance(penalty, Matrix) and penalty.is_nearly_singular():
            warn(
                "penalty_matrix has singular values that are tiny, but too large to be its own "
                "rounding. REML counts their directions as penalised, which changes lam. If it is "
                "the root of a singular matrix, drop the rows that stand for eigenvalues of 0.",
                AccuracyWarning,
            )
        likelihood = Likelihood.of(svd.spectrum, self.data.n_rows, svd.problem.centred)
        return likelihood.with_optima(lams, per_target=self._per_target, open_ended=open_ended)

    def score(self, regression: DirectRegression, svd: SvdPath, lams: np.ndarray) -> Scores | None:
        """For the regression made last."""
        data = self.data
        model = regression.model
        if self.cv is None:
            return None
        if self.cv == "loo":
            return LeaveOneOut(data, svd).scores(lams)
        if self.cv == "reml":
            return Likelihood.of(svd.spectrum, data.n_rows, svd.problem.centred).scores(lams)
        if self.cv == "gcv":
            return gcv(svd, data.n_rows, lams)
        splits = _watched(self._splits(model)) if self._in_order else self._splits(model)
        deviation = regression.summary.target_deviation
        scores = folds.score(splits, model, lams, deviation, reread=not data.sharded)
        self._folds = []
        return scores

    def residuals(self, earlier: DirectRegression, lams: np.ndarray) -> np.ndarray:
        """Of the rows that count, each held out. With no folds, each is left out alone."""
        model = earlier.model
        now = self.regression(model)
        if not np.allclose(_fingerprint(now.summary), _fingerprint(earlier.summary), 1e-12, 0):
            raise ValueError("The rows have changed since this path was made. Make it again.")
        if isinstance(self.cv, int | Integral | list):
            found = ((s.places, folds.residuals(s, model, lams)) for s in self._splits(model))
            return mean_by_row(found, (self.data.n_rows, len(lams), len(now.layout.targets)))
        svd = SvdPath.of(now.summary, model).accurate(now.rows, lams)
        return LeaveOneOut(self.data, svd).residuals(lams)

    def _splits(self, model: Model) -> Iterator[folds.Split]:
        if isinstance(self.cv, list):
            return folds.from_indices(self.data, model, self.cv)
        return folds.each_held_out(self.data, self._folds)


def _fingerprint(summary: Summary) -> np.ndarray:
    return np.r_[summary.weight, summary.mean.high, summary.deviation, norms(summary.z), summary.c]


def _watched(splits: Iterable[folds.Split]) -> Iterator[folds.Split]:
    """The same splits, with a warning if the targets are sorted."""
    means = []
    spreads = []
    least = np.inf
    for split in splits:
        yield split
        test = split.test
        means.append(test.mean.high[test.R.shape[1] :])
        spreads.append(np.hypot(norms(test.z), np.sqrt(test.c)))
        least = min(least, int(test.count))
    _warn_if_sorted(means, spreads, least)


def _warn_if_sorted(means: list[np.ndarray], spreads: list[np.ndarray], least: float) -> None:
    """If each fold's targets lie beyond the last one's. The smallest fold has `least` rows."""
    steps = np.diff(means, axis=0)
    spread = np.minimum(spreads[1:], spreads[:-1])
    ordered = ((steps >= spread).all(axis=0) | (-steps >= spread).all(axis=0)) & steps.any(axis=0)
    if least * len(means) >= 2 * MIN_FOLD_ROWS and least >= MIN_FOLD_ROWS / 2 and ordered.any():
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

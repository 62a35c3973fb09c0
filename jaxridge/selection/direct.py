"""A path by the direct solver: one spectrum for all the rows, and one for each split."""

import functools
from collections.abc import Iterator

import numpy as np

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.reml import Likelihood
from jaxridge.numerics.arrays import norms
from jaxridge.problem.accuracy import as_digits
from jaxridge.problem.data.reduce import check_size
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Matrix
from jaxridge.selection import folds
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut, mean_by_row
from jaxridge.selection.loo.residuals import LeaveOneOut
from jaxridge.selection.reml import reml_scores, with_optima
from jaxridge.selection.schemes import Scheme
from jaxridge.selection.scores import gcv
from jaxridge.support import checks
from jaxridge.support.status import AccuracyWarning, warn


def direct_candidate(scheme: Scheme, model: Model, grid: Grid) -> Candidate:
    data = scheme.data
    regression, splits = _read(scheme, model)
    svd = SvdPath.of(regression.summary, model, regression.problem)
    lams = grid.lams(svd)
    size = 6 * len(lams) * (len(svd.spectrum.uz) + len(data.layout.targets))
    checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
    if (precise := svd.accurate(regression.rows, lams)) is not svd:
        svd = precise
        lams = grid.lams(precise)

    scores = None
    if splits is not None:
        scored = [folds.score(split, model, lams, reread=not data.sharded) for split in splits]
        scores = scheme.pooled(scored, regression.summary.target_deviation)
    elif scheme.cv == "loo":
        scores = LeaveOneOut(data, svd).scores(lams)
    elif scheme.cv == "gcv":
        scores = gcv(svd, data.n_rows, lams)
    elif scheme.cv == "reml":  # it costs so little at any lam that the grid can gain its very best
        likelihood = _likelihood(svd, data.n_rows)
        open_ended = grid.kind is None
        lams = with_optima(likelihood, lams, per_target=scheme.per_target, open_ended=open_ended)
        scores = reml_scores(likelihood.at(lams), likelihood.varying)

    return Candidate.of(
        regression,
        lams,
        svd,
        scores,
        HeldOut(data, functools.partial(_residuals, scheme, regression), svd.predict),
        df=svd.spectrum.df(lams),
        radius=svd.spectrum.radius(lams),
        mse=svd.spectrum.mse(lams),
        digits=as_digits(svd.error(lams)),
    )


def _read(scheme: Scheme, model: Model) -> tuple[DirectRegression, Iterator[folds.Split] | None]:
    """All the rows, and any splits. The summaries of k folds merge, so they take only one pass."""
    data = scheme.data
    if not isinstance(scheme.cv, int):
        splits = None
        if isinstance(scheme.cv, list):
            rows = data.collect("a splitter")
            splits = (folds.by_index(data, model, rows, each) for each in scheme.indices(rows))
        return DirectRegression.of(data, model, scored=True), splits
    check_size(data, model)
    parts = folds.consecutive(data, model, scheme.cv)
    splits_in_turn = folds.each_held_out(data, parts)
    whole = parts[0].merge(*parts[1:])
    if whole.null is not None and (whole.null.error[:-1].any() or not whole.squared):
        # Only the rows can settle the rank.
        return DirectRegression.of(data, model, scored=True), splits_in_turn
    return DirectRegression(model, data.layout, data, whole), splits_in_turn


def _likelihood(svd: SvdPath, n_rows: int) -> Likelihood:
    penalty = svd.problem.penalty
    if isinstance(penalty, Matrix) and penalty.is_nearly_singular():
        warn(
            "penalty_matrix has singular values that are tiny, but too large to be its own "
            "rounding. REML counts their directions as penalised, which changes lam. If it is "
            "the root of a singular matrix, drop the rows that stand for eigenvalues of 0.",
            AccuracyWarning,
        )
    return Likelihood.of(svd.spectrum, n_rows, svd.problem.centred)


def _residuals(scheme: Scheme, earlier: DirectRegression, lams: np.ndarray) -> np.ndarray:
    """Of the rows that count, each held out. With no folds, each is left out alone."""
    model = earlier.model
    now, splits = _read(scheme, model)
    if not np.allclose(_fingerprint(now.summary), _fingerprint(earlier.summary), 1e-12, 0):
        raise ValueError("The rows have changed since this path was made. Make it again.")
    if splits is not None:
        found = ((split.places, folds.residuals(split, model, lams)) for split in splits)
        return mean_by_row(found, scheme.data, lams)
    svd = SvdPath.of(now.summary, model).accurate(now.rows, lams)
    return LeaveOneOut(scheme.data, svd).residuals(lams)


def _fingerprint(summary: Summary) -> np.ndarray:
    return np.r_[summary.weight, summary.mean.high, summary.deviation, norms(summary.z), summary.c]

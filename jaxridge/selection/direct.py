"""A path by the direct solver: one spectrum for all the rows, and one for each split."""

from collections.abc import Iterator, Sequence

from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.direct.svd_path import SvdPath
from jaxridge.exact.reml import Likelihood
from jaxridge.problem.accuracy import as_digits
from jaxridge.problem.data.reduce import check_size, summarize_in_place
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.options import Model
from jaxridge.problem.model.penalty import Matrix
from jaxridge.selection import folds
from jaxridge.selection.candidate import Candidate
from jaxridge.selection.grid import Grid
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.loo.residuals import LeaveOneOut
from jaxridge.selection.reml import reml_scores, with_optima
from jaxridge.selection.schemes import Fold, Scheme
from jaxridge.selection.scores import gcv
from jaxridge.support import checks, progress
from jaxridge.support.status import AccuracyWarning, warn


def direct_candidate(scheme: Scheme, model: Model, grid: Grid) -> Candidate:
    data = scheme.data
    regression, summaries = _read(scheme, model)
    svd = regression.path
    lams = grid.lams(svd)
    size = 6 * len(lams) * (len(svd.spectrum.uz) + len(data.layout.targets))
    checks.fits_in_memory(size, f"A path of {len(lams):,} lams", "Use fewer.")
    if (precise := svd.accurate(regression.rows, lams)) is not svd:
        svd = precise
        lams = grid.lams(precise)

    scores = None
    if isinstance(scheme.cv, int | list):
        scored = list[Fold]()
        splits = list(scheme.splits())
        for split, (train, test) in zip(splits, summaries):
            progress.report("Cross-validating", len(scored) + 1, len(splits))
            scored.append(folds.score(split, train, test, model, lams, reread=not data.sharded))
        scores = scheme.pooled(scored, regression.summary.target_deviation)
    elif scheme.cv == "loo":
        scores = LeaveOneOut.of(svd, data).scores(lams)
    elif scheme.cv == "gcv":
        scores = gcv(svd.hosted(), data.n_rows, lams)
    elif scheme.cv == "reml":  # it costs so little at any lam that the grid can gain its very best
        likelihood = _likelihood(svd.hosted(), data.n_rows)
        open_ended = grid.kind is None
        lams = with_optima(likelihood, lams, per_target=scheme.per_target, open_ended=open_ended)
        scores = reml_scores(likelihood.at(lams), likelihood.varying)

    return Candidate.of(
        regression,
        lams,
        svd.hosted(),
        scores,
        HeldOut.of(scheme, regression),
        df=svd.spectrum.df(lams),
        radius=svd.spectrum.radius(lams),
        mse=svd.spectrum.mse(lams),
        digits=as_digits(svd.error(lams)),
    )


def _read(scheme: Scheme, model: Model) -> tuple[DirectRegression, Iterator[Sequence[Summary]]]:
    """All the rows, and each split's two summaries. Those of k folds take only one pass."""
    data = scheme.data
    if scheme.edges is None:
        pairs = (split.rows() for split in scheme.splits())
        summaries = (
            [summarize_in_place(part, model, scored=True) for part in pair] for pair in pairs
        )
        return DirectRegression.of(data, model, scored=True), summaries
    check_size(data, model)
    parts = folds.consecutive(data, model, scheme.edges)
    whole = parts[0].merge(*parts[1:])
    if whole.null is not None and (whole.null.error[:-1].any() or not whole.squared):
        whole = summarize_in_place(data, model, scored=True)  # only the rows can settle the rank
    return DirectRegression(model, data.layout, data, whole), folds.each_held_out(parts)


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

"""Each way to the answer on an awkward design, judged against exact arithmetic."""

import collections
import functools
import warnings

import designs
import jax
import numpy as np
from sklearn.model_selection import KFold

import jaxridge
from jaxridge import AccuracyWarning, DataWarning, Ridge, ridge_path
from jaxridge.support.status import names

RIGHT = 1e-5  # a result that does not warn claims 6 digits, and may overstate by one
# Where a narrow dtype's rounding parts the values given from those meant, it claims 2 digits.
ROUGHLY = 1e-1
NEEDLESS = 1e-8  # a warning about a result this good was not needed
DIRECT = ("fit", "partial_fit", "path", "folds", "loo")


def verdicts(design, ways=DIRECT):
    """For each way to the answer: its relative error, and whether it warned."""
    (X, y, weight), lam, model, n = design.repeated(), design.lam, design.model, len(design.y)
    right, _, rank = design.solve(lam)
    s = np.ones(n) if design.weight is None else design.weight

    def error(coef, found_rank):
        return np.linalg.norm(coef - right) / (np.linalg.norm(right) or 1) + (found_rank != rank)

    def fit():
        found = Ridge(lam, **model).fit(X, y, weight)
        return error(found.coef_, found.rank_)

    def in_parts():
        found = Ridge(lam, **model)
        for part in np.array_split(np.arange(len(y)), 3):
            caught.clear()  # only the last fit is judged
            found.partial_fit(X[part], y[part], None if weight is None else weight[part])
        return error(found.coef_, found.rank_)

    def path():
        found = ridge_path(X, y, [lam], cv=None, sample_weight=weight, **model)
        ranks = (
            ridge_path(X, y, [0], cv=None, sample_weight=weight, **model).df[0]
            if lam == 0
            else rank
        )
        return error(found.coefs[0], round(ranks))

    def held_out(cv, tests):
        total = 0.0
        for test in tests:  # how many copies of each row are held out
            total += (s * test) @ design.solve(lam, design.repeats - test)[1] ** 2
        total /= s @ sum(tests)
        try:
            found = ridge_path(X, y, [lam], cv=cv, sample_weight=weight, **model).cv_error[0]
        except ValueError as refusal:  # as good as a warning
            assert "alone determines an unpenalised" in str(refusal) and "penalty_matrix" in model
            warnings.warn("refused", AccuracyWarning, stacklevel=1)
            return np.inf
        return abs(found - total) / max(total, 1e-10 * (s @ y[:n] ** 2) / s.sum())  # or it is 0

    def judged(status, coef, found_rank):
        if status != "converged":
            warnings.warn("inaccurate", AccuracyWarning, stacklevel=1)
        return error(np.asarray(coef), int(found_rank))

    @jax.enable_x64(True)
    def solve(method):
        found = jaxridge.exact.solve(X, y, lam, sample_weight=weight, method=method, **model)
        return judged(found.status, found.coef, found.rank)

    @jax.enable_x64(True)
    def pure_path(method):
        found = jaxridge.exact.path(X, y, [lam, 1.0], sample_weight=weight, method=method, **model)
        return judged(str(names(found.status.code[0])), found.coefs[0], rank)

    @jax.enable_x64(True)
    def streamed(method):
        statistics = jaxridge.exact.Statistics.empty(X.shape[1], dtype=float, method=method)
        for part in np.array_split(np.arange(len(y)), 2):
            statistics = statistics.update(
                X[part], y[part], None if weight is None else weight[part]
            )
        found = statistics.solve(lam, **model)
        return judged(found.status, found.coef, found.rank)

    def train():
        with jax.enable_x64(True):
            found = jaxridge.descent.train(
                X, y, lam, "sgd", sample_weight=weight, precondition="whiten", steps=30, **model
            )
        if found.status != "converged":
            warnings.warn("not converged", AccuracyWarning, stacklevel=1)
        return error(np.asarray(found.coef), rank)

    def krylov():
        return error(Ridge(lam, solver="krylov", **model).fit(X, y, weight).coef_, rank)

    folds = [np.bincount(test % n, minlength=n) for _, test in KFold(3).split(y)]
    every = {"fit": fit, "partial_fit": in_parts, "path": path, "train": train}
    for method in ["auto", "gram", "qr"]:
        every[f"solve by {method}"] = functools.partial(solve, method)
        every[f"path by {method}"] = functools.partial(pure_path, method)
        if model["degree"] == 1 and method != "auto":
            every[f"streamed by {method}"] = functools.partial(streamed, method)
    every["folds"] = lambda: held_out(3, folds)
    if n <= 12 and not model.get("standardize"):
        every["loo"] = lambda: held_out("loo", list(np.eye(n, dtype=int)))
    if lam > 0 and "penalty_matrix" not in model:  # at lam 0 it proves nothing, and says so
        every["krylov"] = krylov
    found = {}
    for name in filter(every.get, ways):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", AccuracyWarning)
            warnings.simplefilter("ignore", DataWarning)
            found[name] = every[name](), any(w.category is AccuracyWarning for w in caught)
    return found


def allowed(design, way):
    """The largest error that a result may have without a warning."""
    return ROUGHLY if design.X.dtype != float and way not in DIRECT else RIGHT


def check_designs(seeds, most_rows, ways=DIRECT, draw=designs.draw):
    """Nothing is wrong in silence. Returns, by degree, whether each result warned needlessly."""
    needless = collections.defaultdict(list)
    for seed in seeds:
        design = draw(seed, most_rows)
        for way, (error, warned) in verdicts(design, ways).items():
            assert error <= allowed(design, way) or warned, (seed, way, error)
            needless[design.model["degree"]].append(warned and error < NEEDLESS)
        if set(ways) - {*DIRECT, "krylov"}:  # the next design has other shapes
            jax.clear_caches()
    return needless

"""Ridge regression with lam, and the degree, chosen by cross-validation."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from jaxridge.estimators.base import Regressor
from jaxridge.estimators.coef_table import HeldOutError
from jaxridge.estimators.fitted import Fitted
from jaxridge.estimators.uncertainty import UnavailableError
from jaxridge.inputs.data import Table, as_data, widest
from jaxridge.problem.model.options import ALL_OPTIONS, Model
from jaxridge.problem.model.penalty import penalty_of
from jaxridge.selection.choice import select
from jaxridge.selection.grid import Grid
from jaxridge.selection.groups.options import REST, Groups, beyond_one_lam, check_searchable
from jaxridge.selection.held_out import HeldOut
from jaxridge.selection.path import TUNED
from jaxridge.selection.schemes import CV
from jaxridge.support import labels


@dataclass(repr=False, eq=False)
class RidgeCV(Regressor):
    """The fit at the best lam of `ridge_path`.

    Args:
        lams: The penalties to choose from. None takes a grid from the data's spectrum.
        cv: "loo", "gcv", "reml", a number of consecutive folds, a scikit-learn splitter, or a list
            of (train, test) indices. "auto" is "loo", or 5 shuffled folds with the Krylov solver.
        rule: "min" for the least error, or "1se" for the largest lam within a standard error of it.
        per_target: Choose a lam for each target.
        penalty_groups: Give each of these groups its own lam, by the gradient of "loo" or "reml".
            It maps a group's name to its features or columns. All others are the group "rest".
        degree: One degree, or a list to choose from. The other model options are as in `Ridge`.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [0.1, 0.9, 4.2, 8.9, 16.0]
    >>> RidgeCV(degree=[1, 2]).fit(X, y).degree_
    2
    """

    lams: ArrayLike | None = None
    _: KW_ONLY
    cv: CV = "auto"
    rule: str = "min"
    per_target: bool = False
    penalty_groups: Groups | None = None

    def fit(
        self,
        X: Table,
        y: Table = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose lam, fit all the rows at it, and return the model.

        Args:
            X: (rows, inputs): an array, a data frame, a sparse matrix or `Frames`.
            y: (rows,) or (rows, targets). `Frames` hold their own.
            sample_weight: A weight for each row, in the fits and in the held-out error.
            groups: A label for each row, for a splitter such as `GroupKFold`.

        >>> RidgeCV([0, 100]).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).lam_
        0.0
        """
        if self.cv is None:
            raise ValueError('RidgeCV needs a cv: "loo", "gcv", a number of folds or a splitter.')
        options = self._changed(ALL_OPTIONS)
        data = as_data(X, y, sample_weight, widest(options))
        labels.check_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        asked = options | self._changed(["lams", "rule", "per_target"])
        if self.penalty_groups is not None:
            check_searchable(self.cv, asked)
        chosen, search = select(
            data,
            Grid.of(lams=self.lams),
            self.cv,
            self.rule,
            groups,
            self.per_target,
            options,
            penalty_groups=self.penalty_groups,
            one_lam=not beyond_one_lam(asked),
        )
        path = chosen.path
        assert path.best_lam is not None
        chosen.warn_if_inaccurate(np.isin(path.lams, path.best_lam))
        solution = chosen.regression.solve(path.best_lam)
        learnt = {"penalty_factor": search.penalty_factor} if search else {}
        model = Model.of(**options | learnt | {"degree": path.degree})
        if search is not None:  # every row had a say in the groups' lams, so none is held out
            cv = path.cv if path.cv == "REML" else TUNED
            path = replace(path, cv=cv, _held_out=HeldOut())
        self.path_ = path
        self.degree_ = path.degree
        self.search_ = search
        self.group_lams_ = search.lams if search else None
        settings = {"lam": path.best_lam}
        held_out = HeldOutError.along(path, np.asarray(path.best_lam))
        summary = chosen.regression.hosted().summary
        fitted = Fitted(model, data.layout, solution, settings, summary, held_out, self.group_lams_)
        return self._keep(fitted)

    @property
    def variances_(self) -> dict[str, float | np.ndarray]:
        """After REML: the variance of each group's effects, and of the "residual".

        They are in the data's units. A group's effects are its levels, if it has any. Without
        `penalty_groups`, all the penalised features are the group "rest".
        """
        fit = self._uncertainty()
        if self.path_.cv != "REML":
            raise UnavailableError('Variance components need a fit with cv="reml".')
        squares = np.asarray(penalty_of(fit.model, fit.summary.deviation).lengths) ** 2
        if fit.model.penalty_matrix is not None:  # its effects are Lw
            squares = np.ones_like(squares)
        member = self.search_.member if self.search_ else {REST: squares > 0}
        if "residual" in member:
            raise UnavailableError('variances_ calls the noise "residual". Rename that group.')
        noise = fit.sigma2()
        is_level = np.arange(len(squares)) >= len(squares) - sum(map(len, fit.layout.levels))
        found = {}
        for name, own in member.items():
            effects = own & is_level if (own & is_level).any() else own
            lam = fit.lams * _common(squares[effects & (fit.summary.deviation > 0)], name)
            if self.search_ and self.search_.lams[name] in (0, np.inf):
                lam = self.search_.lams[name]
            with np.errstate(divide="ignore", invalid="ignore"):
                found[name] = noise / (fit.summary.weight * lam)
        found["residual"] = noise
        return {name: each.item() if fit.layout.flat else each for name, each in found.items()}

    def get_metadata_routing(self) -> MetadataRequest:
        """Unless told otherwise, `fit` asks scikit-learn for `groups` if its splitter does."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).consumes("split", ["groups"])
            request.fit.add_request(param="groups", alias=bool(wanted))
        return request


def _common(squares: np.ndarray, group: str) -> float:
    """The one multiple of lam that a group's features have."""
    if not np.allclose(squares, squares[:1], rtol=1e-9, atol=0):
        raise UnavailableError(
            f"Scaling gives the features of the group {group!r} different variances in the data's "
            'units, so it has no single one. Leave it unscaled: standardize="numeric" does that '
            "for levels."
        )
    return squares[0] if len(squares) else 1.0

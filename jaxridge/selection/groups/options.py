"""`penalty_groups`: from groups by name to the `penalty_factor` that gives each its best lam."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxridge.exact.direct.absorbed.fit import AbsorbedRegression
from jaxridge.exact.direct.regression import DirectRegression
from jaxridge.exact.regression import Regression
from jaxridge.problem.data.names import assigned
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.model.options import Model
from jaxridge.selection.groups.found import Found, warn_if_unsettled
from jaxridge.selection.groups.newton import search_absorbed
from jaxridge.selection.groups.search import search
from jaxridge.support import checks
from jaxridge.support.status import DataWarning, warn

Groups: TypeAlias = Mapping[str, Iterable[str | int] | str]
REST = "rest"  # the group of the features that are in no other


@dataclass(frozen=True)
class Search:
    """How the search for the groups' lams ended."""

    lams: dict[str, float]  # 0 or infinity for a group that ran there
    converged: bool
    steps: int
    penalty_factor: np.ndarray  # finite; with `lam`, it gives the fit
    lam: float
    member: dict[str, np.ndarray]  # for each group, which features it has

    @staticmethod
    def of(found: Found, member: dict[str, np.ndarray], model: Model, p: int) -> Search:
        """Each group's lam multiplies its features' own factors, so a free one stays free."""
        warn_if_unsettled(found)
        for place in found.confounded:
            warn(
                f"The data cannot tell the group {list(member)[place]!r} from the noise, as when a "
                "category has a level for each row, so it is shrunk to nothing.",
                DataWarning,
            )
        each = found.lams @ np.array(list(member.values()))
        lam = float(each[-1]) if model.penalize_intercept else 1.0  # its factor is always 1
        own = 1 if model.penalty_factor is None else np.asarray(model.penalty_factor)
        limits = dict(zip(member, found.limits.tolist()))
        features = {name: has[:p] for name, has in member.items()}
        return Search(limits, found.converged, found.steps, own * each[:p] / lam, lam, features)

    def __repr__(self) -> str:
        return f"Search({'' if self.converged else 'not '}converged, {self.steps} steps)"


def check_searchable(cv: object, options: Mapping[str, object]) -> None:
    """Refuse the options of a `RidgeCV` that do not allow a search."""
    if not isinstance(cv, str) or cv not in ("auto", "loo", "reml"):
        raise ValueError(f'penalty_groups needs a gradient: cv="loo" or "reml", not {cv!r}.')
    if options.get("penalty_matrix") is not None:
        raise ValueError("penalty_matrix is the whole penalty, so it excludes penalty_groups.")
    for name in beyond_one_lam(options):
        raise ValueError(
            f"penalty_groups finds the one best lam of each group: it takes no {name}."
        )


def beyond_one_lam(options: Mapping[str, object]) -> list[str]:
    """Those of these options of a `RidgeCV` that need a whole path."""
    asked = {
        "lams": options.get("lams") is not None,
        "rule": options.get("rule", "min") != "min",
        "per_target": options.get("per_target"),
        "list of degrees": not isinstance(options.get("degree", 1), int | np.integer),
    }
    return [name for name, given in asked.items() if given]


def learn(regression: Regression, groups: Groups, cv: str) -> Search:
    model = regression.model
    problem = regression.problem
    named = _membership(groups, regression.layout, model, np.asarray(problem.d) > 0)
    member = np.array(list(named.values()))
    if isinstance(regression, AbsorbedRegression):
        found = search_absorbed(regression, regression.design.as_terms(member.T).T > 0)
    else:
        assert isinstance(regression, DirectRegression)
        found = search(regression, member, cv)
    return Search.of(found, named, model, problem.n_features)


def _membership(
    groups: Groups, layout: Layout, model: Model, penalised: np.ndarray
) -> dict[str, np.ndarray]:
    """For each group, which of the `penalised` it has. After the features may come an intercept."""
    owners = _labels(groups, layout, model)
    labels = np.array(owners + [REST] * (len(penalised) - len(owners)), object)
    member = {name: (labels == name) & penalised for name in [*groups, REST]}
    ungrouped = np.array([label is None for label in labels]) & penalised
    if REST in groups and ungrouped.any():
        raise ValueError(
            f"The penalised features that are in no group form the group {REST!r}, so no other can "
            "have that name. Rename it, or list them in it too."
        )
    member[REST] |= ungrouped
    for name in groups:
        if not member[name].any():
            raise ValueError(f"The group {name!r} has no penalised feature, so it has no lam.")
    return {name: own for name, own in member.items() if own.any()}


def _labels(groups: Groups, layout: Layout, model: Model) -> list[str | None]:
    """Each feature's group, or None."""
    if not isinstance(groups, Mapping) or not groups:
        raise ValueError(f'penalty_groups must be a dict like {{"a": ["x0", "x1"]}}: {groups!r}.')
    columns = layout.encoding.columns
    owner = dict[str, str]()
    for group, names in groups.items():
        several = isinstance(names, Iterable) and not isinstance(names, str)
        for name in names if several else [names]:
            if not isinstance(name, str):
                place = checks.integer("A member of penalty_groups, or a name,", name, minimum=0)
                if place >= len(columns):
                    raise ValueError(f"penalty_groups has column {place}; X has {len(columns)}.")
                name = columns[place]
            if owner.setdefault(name, group) != group:
                raise ValueError(f"{name!r} is in two penalty_groups: {owner[name]!r}, {group!r}.")
    return assigned(owner, layout, model, "penalty_groups")

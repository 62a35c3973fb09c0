"""`penalty_groups`: from groups by name to the `penalty_factor` that gives each its best lam."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxridge.exact.solvers import Need, choose_solver
from jaxridge.problem.data.names import assigned, bound
from jaxridge.problem.data.reduce import summarize
from jaxridge.problem.data.rows import Data, Layout
from jaxridge.problem.model.options import Model
from jaxridge.problem.quadratic import pose
from jaxridge.selection.groups.search import search
from jaxridge.support import checks
from jaxridge.support.status import ConvergenceWarning, DataWarning, warn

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

    def __repr__(self) -> str:
        return f"Search({'' if self.converged else 'not '}converged, {self.steps} steps)"


def criterion(cv: object, options: Mapping[str, object]) -> str:
    """What to minimise, if these options of a `RidgeCV` allow a search."""
    if not isinstance(cv, str) or cv not in ("auto", "loo", "reml"):
        raise ValueError(f'penalty_groups needs a gradient: cv="loo" or "reml", not {cv!r}.')
    if options.get("penalty_matrix") is not None:
        raise ValueError("penalty_matrix is the whole penalty, so it excludes penalty_groups.")
    asked = {
        "lams": options.get("lams") is not None,
        "rule": options.get("rule", "min") != "min",
        "per_target": options.get("per_target"),
        "list of degrees": not isinstance(options.get("degree", 1), int | np.integer),
    }
    for name in filter(asked.get, asked):
        raise ValueError(
            f"penalty_groups finds the one best lam of each group: it takes no {name}."
        )
    return "reml" if cv == "reml" else "loo"


def learn(data: Data, model: Model, groups: Groups, cv: str) -> Search:
    """Each group's lam multiplies the features' own penalty factors, so a free one stays free."""
    owners = _labels(groups, data.layout, model)
    model = bound(model, data.layout)
    choose_solver(data, model, needs=[Need.PENALTY_GROUPS])  # refuses, if a factor is too dear
    problem = pose(summarize(data, model, scored=True), model)
    p = len(owners)
    labels = np.array(owners + [REST] * problem.ones, object)
    member = {name: (labels == name) & (problem.d > 0) for name in [*groups, REST]}
    ungrouped = np.array([label is None for label in labels]) & (problem.d > 0)
    if REST in groups and ungrouped.any():
        raise ValueError(
            f"The penalised features that are in no group form the group {REST!r}, so no other can "
            "have that name. Rename it, or list them in it too."
        )
    member[REST] |= ungrouped
    for name in groups:
        if not member[name].any():
            raise ValueError(f"The group {name!r} has no penalised feature, so it has no lam.")
    member = {name: own for name, own in member.items() if own.any()}
    matrix = np.array(list(member.values()))
    found = search(problem, matrix, data, data.layout.features(model), cv)
    if not found.converged:
        warn(
            "The search for the groups' lams did not converge, and the fit is at the best that it "
            "found. It helps to standardize, or to use fewer groups.",
            ConvergenceWarning,
        )
    for name in np.array(list(member))[found.confounded].tolist():
        warn(
            f"The data cannot tell the group {name!r} from the noise, as when a category has a "
            "level for each row, so it is shrunk to nothing.",
            DataWarning,
        )
    each = found.lams @ matrix
    lam = float(each[-1]) if problem.ones else 1.0  # an intercept's factor is always 1
    own = 1 if model.penalty_factor is None else np.asarray(model.penalty_factor)
    limits = dict(zip(member, found.limits.tolist()))
    return Search(limits, found.converged, found.steps, own * each[:p] / lam, lam)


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

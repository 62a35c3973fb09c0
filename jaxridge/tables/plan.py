"""Which columns a command uses, and as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxridge.model.features import one_hot_names
from jaxridge.tables import cells, survey
from jaxridge.tables.survey import MAX_LEVELS, Profile
from jaxridge.tables.table import Table

MOST_ASKED = 20_000  # levels of a column that the user calls categorical


@dataclass(frozen=True)
class Roles:
    """Column names as the user typed them. Each may be a list with commas."""

    target: Sequence[str]
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weights: str | None = None


@dataclass(frozen=True)
class Plan:
    """Each dict is keyed by the column's place in the table."""

    decimal: str
    numeric: dict[int, str]  # the name of the input
    categories: dict[int, tuple[str, list[str]]]  # its name and its levels
    targets: dict[int, str] = field(default_factory=dict)
    weights: int | None = None
    left_out: dict[int, str] = field(default_factory=dict)  # the reason

    @property
    def levels(self) -> dict[str, list[str]]:
        return dict(self.categories.values())

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.numeric.values(), *one_hot_names(self.levels))


def for_fitting(table: Table, roles: Roles) -> Plan:
    names = table.names
    targets = _columns(table, roles.target, "--target")
    weights = None if roles.weights is None else table.column(roles.weights, "--weights")
    asked, forced = (
        _columns(table, getattr(roles, r), f"--{r}") for r in ("features", "categorical")
    )
    dropped = {i for name in _split(table, roles.drop) for i in table.find(name, "--drop")}
    taken = targets if weights is None else [*targets, weights]
    for i in taken:
        if i in [*asked, *forced, *dropped] or taken.count(i) > 1:
            raise ValueError(f"The column {names[i]!r} is given two roles. It can have only one.")

    candidates = [i for i in asked or range(len(names)) if i not in taken and i not in dropped]
    found = survey.profiles(table, candidates + taken)
    if not any(profile.filled for profile in found.values()):
        raise ValueError(f"{table.label} has no rows of data.")
    left_out = {i: "dropped" if i in dropped else "not asked for" for i in range(len(names))}
    numeric, categories = {}, {}
    for i in candidates:
        reason, levels = _judge(table, i, found[i], i in forced)
        if reason is None and table.unnamed(i) and not asked:
            reason = "unnamed index" if i == 0 else "no name"
        if reason and asked:
            raise ValueError(
                f"The column {names[i]!r} cannot be a feature ({reason}). Convert it to numbers, "
                "or name it in --categorical."
            )
        if reason:
            left_out[i] = "unnamed index" if i == 0 and table.unnamed(i) else reason
        elif levels is None:
            numeric[table.column(names[i], "a feature")] = names[i]
        else:
            categories[table.column(names[i], "a feature")] = (names[i], levels)
    used = {*numeric, *categories, *taken}
    left_out = {i: why for i, why in left_out.items() if i not in used}
    if not (numeric or categories):
        why = "; ".join(f"{names[i]}: {reason}" for i, reason in left_out.items())
        raise ValueError(f"No column of {table.label} is left to be a feature. {why}".strip())
    decimal = survey.decimal_mark(table, (found[i] for i in [*numeric, *taken]))
    return Plan(decimal, numeric, categories, {i: names[i] for i in targets}, weights, left_out)


def for_predicting(
    table: Table, numeric: list[str], categories: dict[str, list[str]], decimal: str
) -> Plan:
    places = {name: table.column(name, "the model needs it") for name in [*numeric, *categories]}
    if len(set(places.values())) < len(places):
        raise ValueError(f"Two of the model's inputs match the same column of {table.label}.")
    found = survey.profiles(table, [places[name] for name in numeric])
    unused = set(range(len(table.names))) - set(places.values())
    return Plan(
        survey.decimal_mark(table, found.values(), decimal),
        {places[name]: name for name in numeric},
        {places[name]: (name, levels) for name, levels in categories.items()},
        left_out=dict.fromkeys(sorted(unused), "not in the model"),
    )


def _judge(
    table: Table, column: int, profile: Profile, forced: bool
) -> tuple[str | None, list[str] | None]:
    """Why the column is left out, if it is, and its levels, if it has them."""
    name = table.names[column]
    if forced:  # then "NA" and "?" are levels like any other
        levels = survey.levels(table, column, (), MOST_ASKED)
        if not 0 < len(levels) <= MOST_ASKED:
            raise ValueError(f"The column {name!r} must have from 1 to {MOST_ASKED:,} categories.")
        return None, levels
    if 0 < profile.summaries <= 2 and profile.filled > 10 * profile.summaries:
        raise ValueError(
            f"The column {name!r} labels a row as a total or an average. Remove that row, or if "
            "it is data, name the column in --drop or --categorical."
        )
    if profile.kind != "text":
        return {"empty": "empty", "dates": "dates or times"}.get(profile.kind), None
    levels = survey.levels(table, column, cells.MISSING, MAX_LEVELS)
    words = [level for level in levels if not re.fullmatch(cells.NUMBER, level)]
    if len(levels) - len(words) > max(4, 2 * len(words)):  # numbers among placeholders such as -
        return None, None
    if 2 * (profile.with_units + profile.numbers) > profile.filled and len(levels) > 4:
        raise ValueError(
            f"The column {name!r} seems to hold numbers with units or symbols, such as "
            f"{words[-1]!r}. Remove those, or name it in --drop or --categorical."
        )
    distinct = len(levels) > min(max(profile.filled / 2, 10), MAX_LEVELS)
    if distinct or len(levels) == profile.filled > 2:
        return "text with too many different values, like an identifier", None
    return None, levels


def _split(table: Table, texts: Sequence[str]) -> list[str]:
    """A name may itself contain commas, so the longest run of pieces that names a column wins."""
    names = []
    for pieces in (text.split(",") for text in texts):
        while pieces:
            runs = range(min(len(pieces), 8), 0, -1)
            count = next((k for k in runs if table.matching(",".join(pieces[:k]))), 1)
            names.append(",".join(pieces[:count]))
            del pieces[:count]
    return names


def _columns(table: Table, texts: Sequence[str], role: str) -> list[int]:
    return list(dict.fromkeys(table.column(name, role) for name in _split(table, texts)))

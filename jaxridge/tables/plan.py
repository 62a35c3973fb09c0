"""Which columns a command uses, and as what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
    groups: str | None = None
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """Each dict is keyed by the column's place in the table."""

    decimal: str
    numeric: dict[int, str]  # the name of the input
    categories: dict[int, tuple[str, list[str]]]  # its name and its levels
    targets: dict[int, str] = field(default_factory=dict)
    weights: int | None = None
    left_out: dict[int, str] = field(default_factory=dict)  # the reason
    kept: dict[int, str] = field(default_factory=dict)  # passed on as text: --keep, --groups
    impute: bool = False  # a gap in an input leaves its row complete

    @property
    def levels(self) -> dict[str, list[str]]:
        return dict(self.categories.values())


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

    groups = [] if roles.groups is None else [table.column(roles.groups, "--groups")]
    unused = {*taken, *dropped, *groups} - {*asked, *forced}.intersection(groups)
    candidates = [i for i in asked or range(len(names)) if i not in unused]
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
    used = {*numeric, *categories, *taken, *groups}
    left_out = {i: why for i, why in left_out.items() if i not in used}
    if not (numeric or categories):
        why = "; ".join(f"{names[i]}: {reason}" for i, reason in left_out.items())
        raise ValueError(f"No column of {table.label} is left to be a feature. {why}".strip())
    decimal = survey.decimal_mark(table, (found[i] for i in [*numeric, *taken]))
    named, kept = ({i: names[i] for i in columns} for columns in (targets, groups))
    return Plan(decimal, numeric, categories, named, weights, left_out, kept)


def for_predicting(
    table: Table,
    numeric: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    decimal: str,
    roles: Roles,
) -> Plan:
    """Of the roles, `keep` is for predictions, and `target` and `weights` for their score."""
    places = {name: table.column(name, "the model needs it") for name in [*numeric, *categories]}
    if len(set(places.values())) < len(places):
        raise ValueError(f"Two of the model's inputs match the same column of {table.label}.")
    targets, kept = _columns(table, roles.target, "--target"), _columns(table, roles.keep, "--keep")
    weights = None if roles.weights is None else table.column(roles.weights, "--weights")
    taken = targets if weights is None else [*targets, weights]
    for i in taken:
        if i in places.values() or taken.count(i) > 1:
            raise ValueError(f"The column {table.names[i]!r} is given two roles.")
    found = survey.profiles(table, [*(places[name] for name in numeric), *taken])
    unused = set(range(len(table.names))) - {*places.values(), *taken, *kept}
    return Plan(
        survey.decimal_mark(table, found.values(), decimal),
        {places[name]: name for name in numeric},
        {places[name]: (name, list(levels)) for name, levels in categories.items()},
        targets={i: table.names[i] for i in targets},
        weights=weights,
        left_out=dict.fromkeys(sorted(unused), "not in the model"),
        kept={i: table.names[i] for i in kept},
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

"""Which columns a command uses, and as what."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxridge.files import cells
from jaxridge.files.profiles import ColumnProfile, decimal_mark, profile_columns
from jaxridge.files.source import DATES
from jaxridge.files.table import FileTable
from jaxridge.support.words import listing

MAX_LABELS = 4  # distinct numbers in a column of text that may still be levels
MAX_CODES = 20  # and in one that has as many words, or that the file itself stores as text
NUMBERS_AS_TEXT = "numbers stored as text"


@dataclass(frozen=True)
class Roles:
    """Column names as the user typed them. Each may be a list with commas."""

    target: Sequence[str] = ()
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weights: str | None = None
    groups: str | None = None
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class ColumnPlan:
    """Each dict is keyed by the column's position in the table."""

    decimal: str
    numeric: dict[int, str]  # the name of the input
    categories: dict[int, tuple[str, list[str]]]  # its name and its levels
    targets: dict[int, str] = field(default_factory=dict)
    weights: int | None = None
    left_out: dict[int, str] = field(default_factory=dict)  # the reason
    kept: dict[int, str] = field(default_factory=dict)  # passed on as text: --keep, --groups
    impute: bool = False  # a missing input leaves its row complete
    booleans: bool = False  # true and false are the numbers 1 and 0
    errors: tuple[str, ...] = ()  # about whole columns, reported together with any bad cells

    @property
    def levels(self) -> dict[str, list[str]]:
        return dict(self.categories.values())


def for_fitting(table: FileTable, roles: Roles) -> ColumnPlan:
    if table.is_sparse:
        return _for_libsvm(table, roles)
    names = table.names
    if not roles.target:
        raise ValueError(f"Name the column to predict with --target: one of {listing(names)}.")
    asked = _columns(table, roles.features, "--features")
    forced = _columns(table, roles.categorical, "--categorical")
    groups = _columns(table, [roles.groups] if roles.groups else [], "--groups")
    dropped = {i for name in _split(table, roles.drop) for i in table.find(name, "--drop")}
    targets, weights = _targets_and_weights(table, roles, {*asked, *forced, *dropped})
    taken = [*targets, *weights]
    for i in taken:
        if reason := table.sources[0].unusable.get(names[i]):
            raise ValueError(f"The column {names[i]!r} holds {reason}, and must hold numbers.")
    unused = {*taken, *dropped, *groups.keys() - {*asked, *forced}}
    candidates = [i for i in asked or range(len(names)) if i not in unused]
    found = profile_columns(table, candidates + taken, forced)
    if not any(profile.counts["filled"] for profile in found.values()):
        raise ValueError(f"{table.label} has no rows of data.")

    left_out = {i: "dropped" if i in dropped else "not asked for" for i in range(len(names))}
    numeric = {}
    categories = {}
    errors = []
    for i in candidates:
        kind = "levels" if i in forced and found[i].levels else _kind(table, names[i], found[i])
        if table.unnamed(i) and not asked and (i == 0 or kind in ("numbers", "levels")):
            kind = "unnamed index" if i == 0 else "no name"
        if i not in forced and (error := _column_error(found[i], kind)):
            errors.append(f"The column {names[i]!r} {error}.")
            kind = "invalid"
        elif kind == "numbers":
            numeric[table.column(names[i], "a feature")] = names[i]
        elif kind == "levels":
            categories[table.column(names[i], "a feature")] = (names[i], found[i].levels)
        elif asked or i in forced:
            errors.append(f"The column {names[i]!r} cannot be a feature ({kind}).")
        left_out[i] = kind
    if errors:
        errors.append("Correct the file, or use --drop or --categorical.")
    if errors and not numeric:
        raise ValueError("\n".join(errors))
    used = {*numeric, *categories, *taken, *groups}
    left_out = {i: why for i, why in left_out.items() if i not in used}
    if not (numeric or categories):
        why = listing([f"{names[i]} ({reason})" for i, reason in left_out.items()])
        raise ValueError(f"No column of {table.label} is left to be a feature. {why}".strip())
    decimal = decimal_mark(table, (found[i] for i in [*numeric, *taken]))
    weight = min(weights, default=None)
    return ColumnPlan(
        decimal, numeric, categories, targets, weight, left_out, groups, errors=tuple(errors)
    )


def for_predicting(
    table: FileTable,
    numeric: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    decimal: str,
    roles: Roles,
) -> ColumnPlan:
    """Of the roles, `keep` is for predictions, and `target` and `weights` for their score."""
    if table.is_sparse:
        return _for_libsvm(table, replace(roles, target=()))
    positions = {name: table.column(name, "the model needs it") for name in [*numeric, *categories]}
    if len(set(positions.values())) < len(positions):
        raise ValueError(f"Two of the model's inputs match the same column of {table.label}.")
    targets, weights = _targets_and_weights(table, roles, set(positions.values()))
    kept = _columns(table, roles.keep, "--keep")
    found = profile_columns(
        table, [*(positions[name] for name in numeric), *targets, *weights], decimal=decimal
    )
    unused = set(range(len(table.names))) - {*positions.values(), *targets, *weights, *kept}
    return ColumnPlan(
        decimal_mark(table, found.values(), decimal),
        {positions[name]: name for name in numeric},
        {positions[name]: (name, list(levels)) for name, levels in categories.items()},
        targets,
        weights=min(weights, default=None),
        left_out=dict.fromkeys(sorted(unused), "not in the model"),
        kept=kept,
        booleans=True,
    )


def _for_libsvm(table: FileTable, roles: Roles) -> ColumnPlan:
    if flags := [f"--{role}" for role, given in vars(roles).items() if given]:
        raise ValueError(f"{table.label} is LIBSVM, which has no columns for {listing(flags)}.")
    return ColumnPlan(".", {}, {}, {0: table.names[0]})


def _targets_and_weights(
    table: FileTable, roles: Roles, others: set[int]
) -> tuple[dict[int, str], list[int]]:
    """The targets, and the column of weights if there is one."""
    targets = _columns(table, roles.target, "--target")
    weights = [] if roles.weights is None else [table.column(roles.weights, "--weights")]
    for i in [*targets, *weights]:
        if i in others or (i in targets and i in weights):
            raise ValueError(f"The column {table.names[i]!r} is given two roles. Choose one.")
    return targets, weights


def _kind(table: FileTable, name: str, profile: ColumnProfile) -> str:
    """Either "numbers", "levels", or the reason why the column is no feature."""
    first = table.sources[0]
    if name in first.unusable:
        return first.unusable[name]
    if name in first.partitions and len({s.partitions.get(name) for s in table.sources}) == 1:
        return "the same folder for every file"
    if not (filled := profile.counts["filled"]):
        return "empty"
    if profile.mostly("dates"):
        return DATES
    levels = len(profile.levels)
    if name in first.typed_text and not profile.has_words:
        return NUMBERS_AS_TEXT if levels > MAX_CODES else "levels"
    # A typo must not turn numbers into text, nor must placeholders such as -, however many.
    if 2 * profile.counts["numbers"] >= filled:
        return "numbers"
    numbers = sum(map(cells.is_number, profile.levels))
    if numbers > max(MAX_LABELS, 2 * (levels - numbers)):
        return "numbers"
    if profile.is_identifier:
        return "most rows have a value of their own, like an identifier"
    return "numbers" if numbers > MAX_CODES else "levels"


def _column_error(profile: ColumnProfile, kind: str) -> str | None:
    """What makes a column neither numbers nor categories."""
    if 0 < (totals := profile.counts["totals"]) <= 2 and profile.counts["filled"] > 10 * totals:
        return "labels a row as a total or an average: remove that row, unless it is data"
    if kind == NUMBERS_AS_TEXT:
        example = profile.levels[0]
        return f"holds {kind}, such as {example!r}: store them as numbers, unless they are codes"
    if kind in ("numbers", DATES) or not profile.mostly("with units"):
        return None
    # A unit follows many numbers, as in 12kg and 15kg. The words of 1Story and 2.5Unf do not.
    amounts = [level for level in profile.levels if re.fullmatch(cells.WITH_UNIT, level)]
    glued = (re.fullmatch(rf"{cells.NUMBER}(?P<word>[^\W\d]+)", level) for level in amounts)
    if max(Counter(match and match["word"] for match in glued).values(), default=0) > MAX_LABELS:
        example = max(amounts, key=lambda level: not cells.is_number(level))
        return f"seems to hold numbers with units or symbols, such as {example!r}"
    return None


def _split(table: FileTable, texts: Sequence[str]) -> list[str]:
    """A name may itself contain commas, so the longest run of pieces that names a column wins."""
    names = []
    for pieces in (text.split(",") for text in texts):
        while pieces:
            runs = range(min(len(pieces), 8), 0, -1)
            count = next((k for k in runs if table.matching(",".join(pieces[:k]))), 1)
            names.append(",".join(pieces[:count]))
            del pieces[:count]
    return names


def _columns(table: FileTable, texts: Sequence[str], role: str) -> dict[int, str]:
    return {(i := table.column(name, role)): table.names[i] for name in _split(table, texts)}

"""The saved model: versioned JSON, written atomically. docs/model-format.md describes it."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxridge.estimators.coef_table import HeldOutError
from jaxridge.estimators.fitted import Fitted
from jaxridge.exact.solution import Solution
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.features import one_hot_names
from jaxridge.problem.model.options import ALL_OPTIONS, Model
from jaxridge.problem.objective import Params
from jaxridge.support import checks
from jaxridge.support.atomic import replacing

FORMAT = "jaxridge-model"
VERSION = 3
REPORT = {"status": str, "method": str, "rank": int, "condition": float, "digits": float}
# The arguments of `Ridge` that version 1 has, and so that release 0.1 accepts.
MODEL_1 = (
    *("degree", "standardize", "fit_intercept", "penalize_intercept"),
    *("penalty_factor", "passthrough"),
)
SETTINGS_1 = (
    *("lam", "radius", "optimizer", "learning_rate", "precondition"),
    *("steps", "tol", "batch_size", "random_state"),
)


def version(fitted: Fitted) -> int:
    """The oldest that holds the model, so that earlier releases open all that they can."""
    model = fitted.model
    if model.standardize == "numeric":
        return 3
    others = [name for name in ALL_OPTIONS if name not in (*MODEL_1, "categorical")]
    new = (
        any(model.changed(name) for name in others)
        or not fitted.settings.keys() <= set(SETTINGS_1)
        or isinstance(model.penalty_factor, dict)
        or (fitted.layout.levels and not fitted.from_file)
        or fitted.solution.rank is None
    )
    return 2 if new else 1


def options(fitted: Fitted) -> dict:
    """The arguments of a `Ridge` that gives this fit."""
    if version(fitted) == 1:
        return fitted.settings | {name: getattr(fitted.one_hot.model, name) for name in MODEL_1}
    found = fitted.settings | {name: getattr(fitted.model, name) for name in ALL_OPTIONS}
    if found["solver"] == "direct":
        found["solver"] = "factor"  # the name that release 0.2 can open
    return found


def write(file: str | os.PathLike, fitted: Fitted) -> None:
    layout = fitted.layout
    solution = fitted.solution
    encoding = fitted.layout.encoding
    if not (np.isfinite(solution.coef).all() and np.isfinite(solution.intercept).all()):
        raise ValueError("The coefficients are not finite, so there is no model to save.")
    first = version(fitted) == 1
    document = {
        "format": FORMAT,
        "version": version(fitted),
        "options": options(fitted),
        "inputs": fitted.one_hot.layout.inputs if first else encoding.columns,
        "named": layout.named,
        "categories": encoding.categories,
        "na": fitted.na,
        "decimal": fitted.decimal,
        "targets": layout.targets,
        "flat": layout.flat,
        "features": layout.names(fitted.model),
        "coef": solution.coef,
        "intercept": solution.intercept,
        "low": solution.low and solution.low._asdict(),
        "lam": solution.lam,
        "report": {name: getattr(solution, name) for name in REPORT},
    }
    if not first:
        document |= {"means": encoding.means, "marked": encoding.marked}
    if encoding.span and not fitted.layout.features(fitted.model).linear:
        document["span"] = np.nan_to_num(encoding.span)
    if (summary := fitted.dense_summary()) is not None:
        document["intervals"] = _intervals(summary, fitted.held_out)
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False, default=_plain)
    with replacing(file) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def read(file: str | os.PathLike) -> Fitted:
    try:
        document = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is damaged, or not a saved model: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not a jaxridge model.")
    found = document.get("version")
    if isinstance(found, int) and found > VERSION:
        raise ValueError(
            f"{file} has format version {found}, from a newer jaxridge. This one reads up to "
            f"version {VERSION}: upgrade it."
        )
    try:
        _require(type(found) is int and found > 0, "its version is not valid")
        return _fitted(document)
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"{file} is damaged: {str(error).rstrip('.')}.") from None


def _fitted(document: dict) -> Fitted:
    given = document["options"]
    first = document["version"] == 1
    names = [name for name in ALL_OPTIONS if name in MODEL_1 or name in given]
    model = Model.of(**{name: given[name] for name in names})
    encoding = _encoding(document)
    targets = _texts("targets", document["targets"])
    _require((encoding.means is None) == (model.missing == "error"), "missing and means disagree")
    if first:
        passthrough = model.passthrough - sum(map(len, encoding.levels))
        _require(passthrough >= 0, "categories and passthrough disagree")
        model = replace(model, passthrough=passthrough)
    named = document["named"]
    flat = document["flat"]
    _require(type(named) is type(flat) is bool, "named and flat must be true or false")
    _require(len(targets) == 1 or not flat, "flat and targets disagree")
    _require(document["decimal"] in (".", ","), "decimal must be . or ,")
    layout = Layout.of(encoding, targets, named=named, flat=flat)
    shape = (len(targets), layout.features(model).count(len(layout.inputs)))
    solution = _solution(document, shape)
    _require(document["features"] == layout.names(model), "features and inputs disagree")
    settings = {name: value for name, value in given.items() if name not in ALL_OPTIONS}
    for name in ("lam", "radius"):
        if settings.get(name) is not None:
            checks.numbers(name, settings[name])
    na = _texts("na", document["na"])
    decimal = document["decimal"]
    fitted = Fitted(model, layout, solution, settings, na=na, decimal=decimal, from_file=first)
    return _with_intervals(fitted, document["intervals"]) if "intervals" in document else fitted


def _intervals(summary: Summary, held_out: HeldOutError | None) -> dict:
    """A wide summary is the rows themselves, so it is rotated until only their scatter shows."""
    R = np.asarray(summary.R)
    z = np.asarray(summary.z)
    if summary.reflected and len(R):
        Q, R = np.linalg.qr(R)
        z = Q.T @ z
    mean = summary.mean
    return {
        **{name: getattr(summary, name) for name in ("count", "weight", "squared")},
        **{"mean": [mean.high, mean.low], "R": R, "z": z, "c": summary.c},
        "held_out": held_out and held_out._asdict(),
    }


def _with_intervals(fitted: Fitted, saved: dict) -> Fitted:
    t, p = fitted.solution.coef.shape
    k = len(saved["R"])
    held_out = saved["held_out"]
    shapes = {"weight": (), "count": (), "mean": (2, p + t), "R": (k, p), "z": (k, t), "c": (t,)}
    weight, count, mean, R, z, c = (_numbers(saved, name, shape) for name, shape in shapes.items())
    _require(weight > 0 and count > k - 1 and (c >= 0).all(), "its intervals are not valid")
    summary = Summary(weight, count, mean[0], mean[1], R, z, c, squared=bool(saved["squared"]))
    if held_out is not None:
        held_out = HeldOutError(str(held_out["cv"]), _numbers(held_out, "error", (t,)))
        _require((held_out.error >= 0).all(), "its held-out error is negative")
    return replace(fitted, summary=summary, held_out=held_out)


def _encoding(document: dict) -> Encoding:
    columns = _texts("inputs", document["inputs"])
    categories = {k: _texts("categories", v) for k, v in document["categories"].items()}
    if document["version"] == 1:  # its inputs end with a column for each level
        categories = _in_order_of_inputs(categories, columns)
        count = len(columns) - len(levels := one_hot_names(categories))
        _require(list(columns[count:]) == levels, "categories and inputs disagree")
        columns = (*columns[:count], *categories)
        coded = list(range(count, len(columns)))
        means = None
        marked = []
    else:
        coded = [i for i, name in enumerate(columns) if name in categories]
        _require(len(coded) == len(categories), "categories and inputs disagree")
        categories = {columns[i]: categories[columns[i]] for i in coded}
        means = document["means"]
        marked = document["marked"]
    p = len(columns) - len(coded)
    _require(all(type(j) is int and 0 <= j < p for j in marked), "marked and inputs disagree")
    span = _numbers(document, "span", (p, 2)).tolist() if "span" in document else None
    return Encoding(
        columns,
        tuple(coded),
        tuple(categories.values()),
        means=None if means is None else tuple(_numbers(document, "means", (p,)).tolist()),
        marked=tuple(marked),
        span=span and tuple(map(tuple, span)),
    )


def _in_order_of_inputs(
    categories: dict[str, tuple[str, ...]], inputs: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """The keys of a JSON object have no order, so the one-hot inputs give it."""
    places = {name: i for i, name in enumerate(inputs)}

    def start(category: str) -> int:
        levels = one_hot_names({category: categories[category]})
        return min((places.get(level, 0) for level in levels), default=0)

    return {name: categories[name] for name in sorted(categories, key=start)}


def _solution(document: dict, shape: tuple[int, int]) -> Solution:
    def params(source: dict) -> Params:
        return Params(_numbers(source, "coef", shape), _numbers(source, "intercept", shape[:1]))

    given = {name: document["report"][name] for name in REPORT}
    report: dict = {name: v if v is None else REPORT[name](v) for name, v in given.items()}
    _require(all(v is not None or name == "rank" for name, v in given.items()), "report has a null")
    lam = _numbers(document, "lam", shape[:1] if isinstance(document["lam"], list) else ())
    _require((lam >= 0).all(), "lam is negative")
    return Solution(
        *params(document),
        lam,
        low=None if document["low"] is None else params(document["low"]),
        **report,
    )


def _numbers(source: dict, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(source[name])
    good = array.dtype.kind in "if" and array.shape == shape and np.isfinite(array).all()
    _require(good, f"{name} must hold finite numbers of shape {shape}")
    return array.astype(float)


def _texts(name: str, value: list) -> tuple[str, ...]:
    good = isinstance(value, list) and all(isinstance(item, str) for item in value)
    _require(good, f"{name} must be a list of texts")
    return tuple(value)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _plain(value: object) -> object:
    return np.asarray(value).tolist()

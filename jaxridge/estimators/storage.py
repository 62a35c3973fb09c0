"""The saved model: versioned JSON, written atomically. docs/model-format.md describes it."""

import contextlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxridge.estimators.coef_table import HeldOutError
from jaxridge.estimators.fitted import Fitted
from jaxridge.estimators.upgrade import upgraded
from jaxridge.exact.solution import Solution
from jaxridge.problem.data.rows import Layout
from jaxridge.problem.data.summary import Summary
from jaxridge.problem.model.encoding import Encoding
from jaxridge.problem.model.options import ALL_OPTIONS, Model
from jaxridge.problem.objective import Params
from jaxridge.support import checks
from jaxridge.support.atomic import replacing

FORMAT = "jaxridge-model"
VERSION = 3
REPORT = {"status": str, "method": str, "rank": int, "condition": float, "digits": float}


def options(fitted: Fitted) -> dict:
    """The arguments of a `Ridge` that gives this fit."""
    return fitted.settings | {name: getattr(fitted.model, name) for name in ALL_OPTIONS}


def write(file: str | os.PathLike, fitted: Fitted) -> None:
    layout = fitted.layout
    solution = fitted.solution
    encoding = fitted.layout.encoding
    if not (np.isfinite(solution.coef).all() and np.isfinite(solution.intercept).all()):
        raise ValueError("The coefficients are not finite, so there is no model to save.")
    check_replaceable(file)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "options": options(fitted),
        "inputs": encoding.columns,
        "named": layout.named,
        "categories": encoding.categories,
        "means": encoding.means,
        "marked": encoding.marked,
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
    if fitted.as_one_hot:
        document["one_hot"] = True
    if fitted.group_lams is not None:
        lams = fitted.group_lams.items()
        document["group_lams"] = {name: None if lam == np.inf else lam for name, lam in lams}
    if encoding.span and not fitted.layout.features(fitted.model).linear:
        document["span"] = np.nan_to_num(encoding.span)
    if (summary := fitted.dense_summary()) is not None:
        document["intervals"] = _intervals(summary, fitted.held_out)
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False, default=_plain)
    with replacing(file) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def check_replaceable(file: str | os.PathLike) -> None:
    """Only a saved model or an empty file may be replaced."""
    path = Path(file)
    if not path.is_file() or path.stat().st_size == 0:
        return
    with path.open("rb") as stream, contextlib.suppress(ValueError):
        if b"{" in stream.read(64):  # a data file may be too large to parse
            _document(path)
            return
    raise FileExistsError(
        f"{file} exists and is not a saved model, so it was not replaced. "
        "Choose another name, or delete it first."
    )


def _document(file: str | os.PathLike) -> dict:
    try:
        document = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is damaged, or not a saved model: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not a jaxridge model.")
    return document


def read(file: str | os.PathLike) -> Fitted:
    document = _document(file)
    found = document.get("version")
    if isinstance(found, int) and found > VERSION:
        raise ValueError(
            f"{file} has format version {found}, from a newer jaxridge. This one reads up to "
            f"version {VERSION}: upgrade it."
        )
    try:
        _require(type(found) is int and found > 0, "its version is not valid")
        return _fitted(upgraded(document))
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"{file} is damaged: {str(error).rstrip('.')}.") from None


def _fitted(document: dict) -> Fitted:
    given = document["options"]
    model = Model.of(**{name: given[name] for name in ALL_OPTIONS if name in given})
    encoding = _encoding(document)
    targets = _texts("targets", document["targets"])
    _require((encoding.means is None) == (model.missing == "error"), "missing and means disagree")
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
    fitted = Fitted(
        model,
        layout,
        solution,
        settings,
        group_lams=_group_lams(document["group_lams"]) if "group_lams" in document else None,
        na=na,
        decimal=document["decimal"],
        as_one_hot=checks.flag("one_hot", document.get("one_hot", False)),
    )
    return _with_intervals(fitted, document["intervals"]) if "intervals" in document else fitted


def _group_lams(saved: dict) -> dict[str, float]:
    """JSON has no infinity, so that is null."""
    return {name: np.inf if v is None else checks.number(name, v) for name, v in saved.items()}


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

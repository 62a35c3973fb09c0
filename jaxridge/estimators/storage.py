"""The saved model: versioned JSON, written atomically. docs/model-format.md describes it."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from jaxridge.data.rows import Layout
from jaxridge.estimators.fitted import Fitted
from jaxridge.exact.solution import Solution
from jaxridge.model.features import one_hot_names
from jaxridge.model.options import MODEL_OPTIONS, Model
from jaxridge.numerics.arrays import Array
from jaxridge.problem.objective import Params

FORMAT = "jaxridge-model"
VERSION = 1
REPORT = {"status": str, "method": str, "rank": int, "condition": float, "digits": float}


def write(file: str | os.PathLike, fitted: Fitted, options: dict[str, Any]) -> None:
    layout, solution = fitted.layout, fitted.solution
    if not (np.isfinite(solution.coef).all() and np.isfinite(solution.intercept).all()):
        raise ValueError("The coefficients are not finite, so there is no model to save.")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "options": options | {name: getattr(fitted.model, name) for name in MODEL_OPTIONS},
        "inputs": layout.inputs,
        "named": layout.named,
        "categories": fitted.categories,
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
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False, default=_plain)
    _replace(Path(file).resolve(), text + "\n")


def read(file: str | os.PathLike) -> tuple[Fitted, dict[str, Any]]:
    """The model, and the options that it was fitted with."""
    try:
        document = json.loads(Path(file).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is damaged, or not a saved model: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not a jaxridge model.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{file} has format version {version}, from a newer jaxridge. This one reads up to "
            f"version {VERSION}: upgrade it."
        )
    try:
        _require(version == VERSION, "its version is not valid")
        return _fitted(document), document["options"]
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"{file} is damaged: {str(error).rstrip('.')}.") from None


def _fitted(document: dict[str, Any]) -> Fitted:
    model = Model.of(**{name: document["options"][name] for name in MODEL_OPTIONS})
    inputs, targets, na = (_texts(name, document[name]) for name in ("inputs", "targets", "na"))
    categories = {k: list(_texts("categories", v)) for k, v in document["categories"].items()}
    layout = Layout(inputs, targets, document["named"] is True, document["flat"] is True)
    shape, encoded = (len(targets), model.features.count(len(inputs))), one_hot_names(categories)

    def params(source: dict[str, Any]) -> Params:
        return Params(_numbers(source, "coef", shape), _numbers(source, "intercept", shape[:1]))

    coef, intercept = params(document)
    _require(document["features"] == layout.names(model), "features and inputs disagree")
    _require(
        list(inputs[len(inputs) - len(encoded) :]) == encoded, "categories and inputs disagree"
    )
    _require(len(targets) == 1 or not layout.flat, "flat and targets disagree")
    _require(document["decimal"] in (".", ","), "decimal must be . or ,")
    solution = Solution(
        coef,
        intercept,
        _numbers(document, "lam", shape[:1] if isinstance(document["lam"], list) else ()),
        low=None if document["low"] is None else params(document["low"]),
        **{name: kind(document["report"][name]) for name, kind in REPORT.items()},
    )
    return Fitted(model, layout, solution, categories, na, document["decimal"])


def _numbers(source: dict[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    array = np.array(source[name])
    good = array.dtype.kind in "if" and array.shape == shape and np.isfinite(array).all()
    _require(good, f"{name} must hold finite numbers of shape {shape}")
    return array.astype(float)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    good = isinstance(value, list) and all(isinstance(item, str) for item in value)
    _require(good, f"{name} must be a list of texts")
    return tuple(value)


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _replace(path: Path, text: str) -> None:
    """Write beside the file and rename, so that a failure leaves the earlier file whole."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a folder. Name a file.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

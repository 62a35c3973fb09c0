"""A fit from a data frame with 8 numbers and four categories, against two peers.

Each contender runs in a fresh process, on a frame whose categories are pandas categories and on one
where they are text. The clock covers the encoding. Leave-one-out is set against our own fit.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from peers import timed, watched

LAM, LEVELS, NUMBERS, REPEATS = 1e-4, (12, 50, 200, 1000), 8, 3
CATEGORIES = [f"c{count}" for count in LEVELS]
CHECKED = 1000  # the rows whose predictions are compared
TOLERANCE = 1e-2  # scikit-learn's solver for sparse columns stops early


def make_frame(rows, kind):
    """Numbers with their own scales and means, and levels whose shares fall as 1 / rank."""
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(j, 1 + j / 2, rows) for j in range(NUMBERS)}
    y = sum(rng.normal() * x for x in columns.values()) + rng.normal(size=rows)
    for name, count in zip(CATEGORIES, LEVELS):
        shares = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, rows, p=shares / shares.sum())
        columns[name] = pd.Categorical.from_codes(codes, [f"level {i}" for i in range(count)])
        y += rng.normal(size=count)[codes]
    return pd.DataFrame(columns).astype(dict.fromkeys(CATEGORIES, kind)), y


def our_fit(rows):
    from jaxridge import Ridge

    return Ridge(LAM)


def our_path(rows):
    from jaxridge import RidgeCV

    return RidgeCV()


def sklearn_fit(rows):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder = make_column_transformer((OneHotEncoder(), CATEGORIES), remainder="passthrough")
    return make_pipeline(encoder, Ridge(rows * LAM))


def glum_fit(rows):
    """glum halves both the loss and the penalty, so its alpha is lam. It takes no text."""
    from glum import GeneralizedLinearRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    convert = FunctionTransformer(lambda X: X.astype(dict.fromkeys(CATEGORIES, "category")))
    return make_pipeline(convert, GeneralizedLinearRegressor(alpha=LAM, l1_ratio=0))


PEERS = {"scikit-learn OneHotEncoder and Ridge": sklearn_fit, "glum": glum_fit}


def measure(contender, rows, kind):
    """The median warm time, the extra memory over the frame's, and some predictions."""
    X, y = make_frame(rows, kind)
    model = contender(rows)
    extra = watched(lambda: model.fit(X, y))[2]
    seconds = np.median([timed(lambda: model.fit(X, y))[0] for _ in range(REPEATS)])
    return seconds, extra / X.memory_usage(deep=True).sum(), model.predict(X)[:CHECKED]


def alone(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def report(rows, kind):
    """Print one frame's rows, and return whether the peers' predictions agree with ours."""
    ours, memory, answer = alone(our_fit, rows, kind)
    print(f"| {rows:,} rows, {kind} | jaxridge | {ours:.3f} | | {memory:.1f} | |", flush=True)
    worst = 0
    for name, contender in PEERS.items():
        seconds, memory, theirs = alone(contender, rows, kind)
        worst = max(worst, apart := np.linalg.norm(answer - theirs) / np.linalg.norm(answer))
        print(f"| | {name} | {seconds:.3f} | {seconds / ours:.1f} | {memory:.1f} | {apart:.0e} |")
    seconds, memory, _ = alone(our_path, rows, kind)
    print(f"| | jaxridge, leave-one-out | {seconds:.3f} | {seconds / ours:.1f} | {memory:.1f} | |")
    return worst <= TOLERANCE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--kinds", nargs="+", default=["category", "str"])
    options = parser.parse_args()
    print("| frame | contender | warm, s | ÷ our fit | extra memory ÷ frame | answers differ by |")
    print("|---|---|--:|--:|--:|--:|")
    agree = [report(options.rows, kind) for kind in options.kinds]
    sys.exit(not all(agree))

"""What peers.py times. A contender takes X and y, and returns the call that gives its answer."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

LAM, RATE, STEPS = 0.1, 0.01, 1000
LAMS = np.geomspace(1e-4, 1e2, 100)
LOW_LAMS = np.geomspace(1e-8, 1e2, 100)
FEW_LAMS = np.geomspace(1e-3, 1e2, 20)


def make_data(rows, columns, targets):
    """Columns with their own scales and means, so that the intercept is real work."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X *= rng.uniform(0.5, 2, columns)
    X += rng.standard_normal(columns)
    Y = X @ rng.standard_normal((columns, targets)) / columns**0.5
    Y += 3 + rng.standard_normal(Y.shape)
    return X, Y[:, 0].copy() if targets == 1 else Y


def one_hot_data(rows, columns, _):
    """Five numbers on their own scales, and six categories with levels of unequal frequency."""
    rng = np.random.default_rng(0)
    counts = np.diff(np.round((columns - 5) * np.array([0, 2, 7, 17, 32, 62, 112]) / 112))
    blocks = [np.eye(k)[rng.choice(k, rows, p=rng.dirichlet([2] * k))] for k in counts.astype(int)]
    numbers = rng.normal(2, 1, (rows, 5)) * [1, 10, 0.1, 1000, 5]
    X = np.hstack([numbers, *blocks])
    return X, X @ (rng.normal(size=columns) / X.std(axis=0).clip(1)) + rng.normal(size=rows)


def curved_data(rows, columns, _):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (rows, columns))
    return X, np.sin(2 * X).prod(axis=1) + rng.normal(0, 0.1, rows)


def diabetes_data(*_):
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, scaled=False)


def floor(X, y):
    return lambda: X.T @ X if len(X) >= X.shape[1] else X @ X.T


def our_adam(X, y):
    from jaxridge import Ridge

    options = {"learning_rate": RATE, "steps": STEPS, "tol": 0, "precondition": "none"}
    return lambda: Ridge(LAM, optimizer="adam", **options).fit(X, y).coef_


def our_sweep(X, y):
    from jaxridge import sweep

    grid = {"lams": LAM * np.geomspace(1, 100, 32), "learning_rates": RATE / 1.5 ** np.arange(8)}
    return lambda: sweep(X, y, "adam", steps=STEPS, tol=0, precondition="none", **grid).coefs[0, 0]


def adam_loop(loss, columns):
    """A jitted optax loop on `loss((w, b), *data)`, as a function of the data."""
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    adam = optax.adam(RATE)
    start = np.zeros(columns), np.zeros(())

    @jax.jit
    def train(*data):
        def step(_, carry):
            params, state = carry
            updates, state = adam.update(jax.grad(loss)(params, *data), state)
            return optax.apply_updates(params, updates), state

        return jax.lax.fori_loop(0, STEPS, step, (start, adam.init(start)))[0][0]

    return train


def loop_on_rows(X, y):
    def loss(params, X, y):
        w, b = params
        return ((X @ w + b - y) ** 2).mean() + LAM * w @ w

    train = adam_loop(loss, X.shape[1])
    return lambda: np.asarray(train(X, y))


def loop_on_gram(X, y):
    """What an expert would write: NumPy reads the rows for their moments, and no step does."""

    def loss(params, gram, cross, x_mean, y_mean):
        w, b = params
        return w @ gram @ w - 2 * w @ cross + b * (b + 2 * (x_mean @ w - y_mean)) + LAM * w @ w

    def call():
        n = len(X)
        cross, sums = np.stack([y, np.ones(n)]) @ X
        return np.asarray(train(X.T @ X / n, cross / n, sums / n, y.mean()))

    train = adam_loop(loss, X.shape[1])
    return call


def our_loo(X, y, lams=LAMS):
    from jaxridge import RidgeCV

    return lambda: RidgeCV(lams).fit(X, y).path_.cv_error.min()


def sklearn_loo(X, y, lams=LAMS):
    from sklearn.linear_model import RidgeCV

    return lambda: -RidgeCV((len(X) - 1) * lams).fit(X, y).best_score_


def fastridge_loo(X, y):
    from fastridge import RidgeLOOCV

    return lambda: RidgeLOOCV((len(X) - 1) * LAMS, normalize=False).fit(X, y).loo_mse_.min()


def our_folds(X, y):
    from jaxridge import RidgeCV

    return lambda: RidgeCV(LAMS, cv=5).fit(X, y).path_.cv_error


def glmnet_folds(X, y):
    """R holds the data before the clock starts, and fits once for each line that it is sent."""
    script = Path(__file__).with_name("cv_glmnet.R")
    command = ["Rscript", script, *map(str, (*X.shape, len(LAMS)))]
    r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    r.stdin.write(np.concatenate([X.ravel("F"), y, y.std() * LAMS]).tobytes())
    r.stdin.flush()
    r.stdout.readline()

    def call():
        r.stdin.write(b"\n")
        r.stdin.flush()
        return np.array(r.stdout.readline().split(), float)

    call.pid = r.pid
    return call


def our_targets(X, Y):
    from jaxridge import RidgeCV

    model = RidgeCV(FEW_LAMS, cv=5, per_target=True)
    return lambda: model.fit(X, Y).path_.cv_error_per_target.min(axis=0)


def himalaya_targets(X, Y):
    from himalaya.ridge import RidgeCV

    model = RidgeCV(0.8 * len(X) * FEW_LAMS, fit_intercept=True, cv=5)
    return lambda: -model.fit(X, Y).cv_scores_


def our_fit(X, y):
    from jaxridge import Ridge

    return lambda: Ridge(LAM).fit(X, y).coef_


def sklearn_fit(X, y):
    from sklearn.linear_model import Ridge

    return lambda: Ridge(len(X) * LAM).fit(X, y).coef_


def our_alpha_one(X, y):
    from jaxridge import Ridge

    return lambda: Ridge(1 / len(X)).fit(X, y).coef_


def sklearn_default(X, y):
    from sklearn.linear_model import Ridge

    return lambda: Ridge().fit(X, y).coef_


def our_polynomial(X, y):
    from jaxridge import Ridge

    return lambda: Ridge(1e-6, degree=7, standardize=True).fit(X, y).predict(X[:100])


def sklearn_polynomial(X, y):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    steps = PolynomialFeatures(7, include_bias=False), StandardScaler(), Ridge(len(X) * 1e-6)
    return lambda: make_pipeline(*steps).fit(X, y).predict(X[:100])


class Peer(NamedTuple):
    name: str
    package: str
    prepare: Callable
    tolerance: float = 1e-8


class Workload(NamedTuple):
    title: str
    shape: tuple[int, int, int]  # rows, columns, targets
    ours: Callable
    peers: list[Peer]
    data: Callable = make_data


LOOPS = [
    Peer("one optax loop on the Gram matrix", "optax", loop_on_gram, 1e-6),
    Peer("one optax loop over the rows", "optax", loop_on_rows, 1e-6),
]
RIDGE = Peer("scikit-learn Ridge", "sklearn", sklearn_fit)
RIDGE_CV = Peer("scikit-learn RidgeCV", "sklearn", sklearn_loo)
FASTRIDGE = Peer("fastridge", "fastridge", fastridge_loo, 1e-2)  # no intercept in its leverage
GLMNET = Peer("R cv.glmnet", "glmnet", glmnet_folds, 1e-2)  # iterative, and rescales y by fold
HIMALAYA = Peer("himalaya RidgeCV", "himalaya", himalaya_targets, 1e-2)  # centres before it splits

WORKLOADS = {
    "adam": Workload("1000 Adam steps", (100_000, 100, 1), our_adam, LOOPS),
    "sweep": Workload("32 lams × 8 rates of them", (100_000, 100, 1), our_sweep, LOOPS),
    "loo": Workload("leave-one-out, 100 lams", (50_000, 200, 1), our_loo, [RIDGE_CV, FASTRIDGE]),
    "folds": Workload("5-fold, 100 lams", (50_000, 200, 1), our_folds, [GLMNET]),
    "targets": Workload(
        "5-fold, 20 lams, 2000 targets", (4000, 500, 2000), our_targets, [HIMALAYA]
    ),
    "tall": Workload("one fit", (1_000_000, 100, 1), our_fit, [RIDGE]),
    "broad": Workload("one fit", (100_000, 500, 1), our_fit, [RIDGE]),
    "wide": Workload("leave-one-out, 100 lams", (1000, 20_000, 1), our_loo, [RIDGE_CV]),
    **{
        f"small-{n}": Workload("one fit", (n, p, 1), our_fit, [RIDGE])
        for n, p in [(100, 5), (442, 10), (2000, 20), (5000, 50)]
    },
    "diabetes": Workload(
        "one fit, raw diabetes data", (442, 10, 1), our_fit, [RIDGE], diabetes_data
    ),
    "small-loo": Workload("leave-one-out, 100 lams", (442, 10, 1), our_loo, [RIDGE_CV]),
    "one-hot": Workload(
        "one fit, one-hot, alpha 1",
        (200_000, 117, 1),
        our_alpha_one,
        [RIDGE._replace(prepare=sklearn_default, tolerance=1e-6)],
        one_hot_data,
    ),
    "one-hot-loo": Workload(
        "leave-one-out, one-hot, 100 lams from 1e-8",
        (200_000, 117, 1),
        partial(our_loo, lams=LOW_LAMS),
        [RIDGE_CV._replace(prepare=partial(sklearn_loo, lams=LOW_LAMS))],
        one_hot_data,
    ),
    "polynomial": Workload(
        "degree 7, standardised, lam 1e-6",
        (200_000, 3, 1),
        our_polynomial,
        [Peer("scikit-learn pipeline", "sklearn", sklearn_polynomial)],
        curved_data,
    ),
}

"""Designs as tables really are, each with the values that were meant before rounding."""

import decimal
import functools
import itertools
import math
from dataclasses import dataclass, replace
from decimal import Decimal

import ml_dtypes
import numpy as np

CONTEXT = decimal.Context(prec=300)
LIMIT = Decimal("1e-100")  # stands for lam → 0
ZERO = Decimal("1e-200")  # a relative pivot that only the 300th digit can explain


@dataclass
class Design:
    X: np.ndarray  # the distinct rows, as a computer holds them
    meant: np.ndarray  # the same, as decimals
    y: np.ndarray
    weight: np.ndarray | None
    repeats: int
    model: dict
    lam: float
    kinds: list

    def repeated(self):
        weight = None if self.weight is None else np.tile(self.weight, self.repeats)
        return np.tile(self.X, (self.repeats, 1)), np.tile(self.y, self.repeats), weight

    @functools.cached_property
    def features(self):
        degrees = range(1, self.model.get("degree", 1) + 1)
        choose = itertools.combinations_with_replacement
        with decimal.localcontext(CONTEXT):
            return np.array(
                [[math.prod(m) for d in degrees for m in choose(row, d)] for row in self.meant]
            )

    def solve(self, lam, times=1):
        """Coefficients, every row's residual, and the rank, with each row counted `times`."""
        with decimal.localcontext(CONTEXT):
            F, y = self.features, decimals(self.y)
            s = decimals(np.ones(len(y)) * times) * decimals(
                1.0 if self.weight is None else self.weight
            )
            spread = s @ (F - F[s.argmax()] - s @ (F - F[s.argmax()]) / s.sum()) ** 2 / s.sum()
            scale = (
                np.where(spread == 0, 1, spread)
                if self.model.get("standardize")
                else 1 + 0 * spread
            )
            if self.model.get("fit_intercept", True):
                F, y = (M - M[s.argmax()] for M in (F, y))
                F, y = F - s @ F / s.sum(), y - s @ y / s.sum()
            gram, cross = (F.T * s) @ F / s.sum(), (F.T * s) @ y / s.sum()
            penalty = np.diag(scale)
            if "penalty_matrix" in self.model:  # a far smaller identity breaks what ties are left
                L = decimals(self.model["penalty_matrix"])
                penalty = L.T @ L + penalty * LIMIT.sqrt()
            prior = decimals(np.broadcast_to(self.model.get("prior", 0.0), len(gram)))
            w = prior + _solve(gram + penalty * (Decimal(lam) or LIMIT), cross - gram @ prior)
            return w.astype(float), (y - F @ w).astype(float), _rank(gram)


def decimals(values):
    return np.vectorize(Decimal, otypes=[object])(np.asarray(values, float))


def _solve(H, g):
    system = np.c_[H, g]
    for i in range(len(H)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1]


def _rank(gram):
    left, rank = gram.copy(), 0
    for i in range(len(gram)):
        if left[i, i] > ZERO * gram[i, i]:
            left, rank = left - np.outer(left[i], left[i]) / left[i, i], rank + 1
    return rank


def draw(seed, most_rows=300_000):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([4, 7, 12, 20, 40]))
    degree = int(rng.choice([1, 1, 1, 1, 1, 2, 3]))
    kinds = rng.choice(list(KINDS), rng.integers(1, 5) if degree == 1 else 1).tolist()
    with decimal.localcontext(CONTEXT):
        columns = [column for kind in ["number", *kinds] for column in KINDS[kind](rng, n)]
    columns = columns if degree == 1 else columns[-(6 - degree) :]
    X, meant = (
        np.array(part).T[:, order]
        for order in [rng.permutation(len(columns))]
        for part in zip(*columns)
    )
    weight = [None, None, rng.lognormal(0, 1, n), 10 ** rng.uniform(-3, 3, n)][rng.integers(4)]
    model = [{}, {}, {"standardize": True}, {"fit_intercept": False}][rng.integers(4)]
    repeats = rng.choice([1, 3, 100, 5000, 100_000], p=[0.55, 0.2, 0.15, 0.08, 0.02])
    signal = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0) > 1e-12, np.ptp(X, axis=0), np.inf)
    return Design(
        X=X.astype(float),
        meant=meant,
        y=signal @ rng.normal(size=X.shape[1]) + rng.normal(3, 0.5, n),
        weight=weight,
        repeats=int(min(repeats, max(most_rows // n, 1))),
        model=model | {"degree": degree},
        lam=float(rng.choice([0, 0, 1e-12, 1e-6, 1e-2, 10])),
        kinds=kinds,
    )


def draw_harder(seed, most_rows=300_000):
    """The design of this seed, with each of several further troubles at some chance."""
    design = draw(seed, most_rows)
    rng = np.random.default_rng([seed, 1])
    if rng.random() < 0.15:
        design = _narrow(design, rng)
    elif design.model["degree"] == 1:
        for trouble in (_near_copy, _far_scales):
            design = trouble(design, rng) if rng.random() < 0.3 else design
    if rng.random() < 0.25:
        design = replace(design, weight=10 ** rng.uniform(-6, 6, len(design.y)))
    F = design.features.astype(float)
    p = F.shape[1]
    if rng.random() < 0.25 and p > 1 and not design.model.get("standardize"):
        L = [np.diff(np.eye(p), axis=0), rng.integers(-3, 4, (p + 1, p)) * 1.0][rng.integers(2)]
        design.model["penalty_matrix"] = L
    if rng.random() < 0.2:
        design.model["prior"] = rng.normal(size=p) / np.maximum(abs(F).max(axis=0), 1)
    return design


def _near_copy(design, rng):
    """A further number, and one that differs from it by little, but by more than its rounding."""
    x = rng.normal(size=len(design.y))
    pair = np.c_[x, x + 10.0 ** -rng.integers(3, 9) * rng.normal(size=len(x))]
    pair[:, 0] += rng.choice([0, 1e4])
    X = np.c_[design.X, pair]
    return replace(design, X=X, meant=np.c_[design.meant, decimals(pair)], y=design.y + x)


def _far_scales(design, rng):
    """Powers of two round nothing. Whole numbers are exact only while they stay whole."""
    fractional = (design.X % 1 != 0).any(axis=0) | (abs(design.X).max(axis=0) <= 1)
    scale = 2.0 ** (rng.choice([-30, 0, 30], design.X.shape[1]) * fractional)
    with decimal.localcontext(CONTEXT):
        return replace(design, X=design.X * scale, meant=design.meant * decimals(scale))


def _narrow(design, rng):
    """Numbers of a narrow dtype, with levels, a constant, and one of them again in another unit."""
    dtype = [np.float32, np.float32, np.float16, ml_dtypes.bfloat16][rng.integers(4)]
    n = max(len(design.y), 20)
    x = rng.normal(rng.choice([0, 3]), 1, (n, 2)).astype(dtype).astype(float)
    third = float(dtype(1 / 3))
    with decimal.localcontext(CONTEXT):
        choices = [
            [(x[:, 0] * 3.28084, decimals(x[:, 0]) * Decimal("3.28084"))],
            [(x.sum(axis=1), decimals(x).sum(axis=1))],
            [
                (
                    rng.choice([third, float(np.nextafter(dtype(third), dtype(1)))], n),
                    decimals([third] * n),
                )
            ],
            _one_hot(rng.integers(3, size=n)),
        ]
    degree = min(design.model["degree"], 2)
    picked = rng.choice(len(choices), 3 - degree, replace=False)
    columns = _exact(*x.T) + [column for i in picked for column in choices[i]]
    X, meant = (np.array(part).T for part in zip(*columns))
    y = x @ rng.normal(size=2) + rng.normal(3, 0.5, n)
    weight = None if design.weight is None else rng.lognormal(0, 1, n)
    model = design.model | {"degree": degree}
    return replace(design, X=X.astype(dtype), meant=meant, y=y, weight=weight, model=model)


def _exact(*columns):
    return [(np.asarray(column, float), decimals(column)) for column in columns]


def _one_hot(codes):
    return _exact(*(codes == level for level in np.unique(codes)))


def _number(rng, n):
    return _exact(rng.normal(rng.choice([0, 3]), 1, n) * 10.0 ** rng.integers(-4, 6))


def _nested(rng, n):
    town = rng.integers(6, size=n)
    return _one_hot(town) + _one_hot(town // 3)


def _crossed(rng, n):
    a, b = rng.integers(2, size=n), rng.integers(3, size=n)
    return _one_hot(a) + _one_hot(b) + _one_hot(3 * a + b)


def _total(rng, n):
    cents = rng.integers(1, 10 ** rng.integers(2, 7, (3, 1)), (3, n))
    parts = [(c / 100, decimals(c) / 100) for c in cents]
    return [*parts, tuple(sum(part) for part in zip(*parts))]


def _units(rng, n):
    ((x, meant),) = _exact(rng.normal(rng.choice([0, 20, 1e6]), rng.choice([1, 300]), n))
    factor, zero = [("3.28084", "0"), ("1.8", "32"), ("0.001", "0")][rng.integers(3)]
    return [(x, meant), (x * float(factor) + float(zero), meant * Decimal(factor) + Decimal(zero))]


def _constant(rng, n):
    return [(rng.choice([0.3, 0.1 + 0.2], n), np.full(n, Decimal("0.3"))), *_exact(np.full(n, 7.0))]


def _shares(rng, n):
    counts = rng.integers(1, 50, (3, n))
    return [(c / counts.sum(axis=0), decimals(c) / decimals(counts.sum(axis=0))) for c in counts]


def _outlier(rng, n):
    return _exact(np.r_[rng.uniform(size=n - 1), rng.choice([999, -9999, 1e6])])


KINDS = {
    "number": _number,
    "one-hot": lambda rng, n: _one_hot(rng.integers(rng.integers(2, 7), size=n)),
    "nested": _nested,
    "crossed": _crossed,
    "total": _total,
    "units": _units,
    "constant": _constant,
    "shares": _shares,
    "offset": lambda rng, n: _exact(rng.choice([2000, 1.7e9, 1e15]) + rng.integers(30, size=n)),
    "outlier": _outlier,
}

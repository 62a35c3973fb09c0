"""Right answers, found without jaxridge."""

import itertools
import math
from fractions import Fraction

import numpy as np

LIMIT = Fraction(1, 10**120)  # stands for lam → 0


def rational(X, y, lam, weight=None, *, degree=1, fit_intercept=True, penalize_intercept=False,
             standardize=False, penalty_factor=None, penalty_matrix=None, prior=None):  # fmt: skip
    """The coefficients, then the intercept, as fractions: the normal equations solved exactly."""
    rows = [monomials(row, degree) for row in np.asarray(X, float).tolist()]
    y = [Fraction(value) for value in np.asarray(y, float).tolist()]
    s = [Fraction(v) for v in (np.ones(len(y)) if weight is None else weight).tolist()]
    total, columns = sum(s), [list(column) for column in zip(*rows)]

    def mean(*factors):
        return sum(map(math.prod, zip(s, *factors))) / total

    scales = [(mean(c, c) - mean(c) ** 2 or 1) if standardize else 1 for c in columns]
    if penalty_factor is not None:
        scales = [scale * Fraction(float(f)) for scale, f in zip(scales, penalty_factor)]
    if fit_intercept:
        columns, scales = [*columns, [1] * len(y)], [*scales, int(penalize_intercept)]
    system = [[*(mean(a, b) for b in columns), mean(a, y)] for a in columns]
    for i, scale in enumerate(scales):
        system[i][i] += (Fraction(lam) or LIMIT) * scale
    p = len(rows[0])
    if penalty_matrix is not None:  # a far smaller identity breaks what ties are left
        L = [
            [Fraction(v) for v in column] for column in np.asarray(penalty_matrix, float).T.tolist()
        ]
        for i, j in itertools.product(range(p), repeat=2):
            entry = sum(a * b for a, b in zip(L[i], L[j])) + (i == j) * (LIMIT - 1)
            system[i][j] += (Fraction(lam) or LIMIT) * entry
    w0 = [Fraction(v) for v in np.broadcast_to(0.0 if prior is None else prior, p).tolist()]
    for row, column in zip(system, columns):  # the unknown is w − w₀
        row[-1] -= sum(mean(column, c) * w for c, w in zip(columns, w0) if w)
    for i, pivot in enumerate(system):  # positive definite, so no pivoting
        pivot[:] = [value / pivot[i] for value in pivot]
        for row in system:
            if row is not pivot:
                row[:] = [value - row[i] * other for value, other in zip(row, pivot)]
    return [row[-1] + w for row, w in zip(system, [*w0, 0])] + [Fraction(0)] * (not fit_intercept)


def exact_rank(rows):
    """Of a matrix of fractions or integers, by elimination."""
    rows, rank = [[Fraction(value) for value in row] for row in rows], 0
    for j in range(len(rows[0])):
        if pivot := next((row for row in rows if row[j]), None):
            rows = [[a - row[j] / pivot[j] * b for a, b in zip(row, pivot)] for row in rows]
            rank += 1
    return rank


def monomials(row, degree):
    return [
        math.prod(map(Fraction, factors))
        for d in range(1, degree + 1)
        for factors in itertools.combinations_with_replacement(row, d)
    ]


def exact(*arguments, **options):
    *coef, intercept = map(float, rational(*arguments, **options))
    return np.array(coef), intercept


def refit(X, Y, lam, weight=None, scale=1.0):
    """(features, targets) and intercepts, from an SVD of the centred rows."""
    q = np.ones(len(X)) if weight is None else weight
    q, Y = q / q.sum(), Y.reshape(len(Y), -1)
    x_mean, y_mean = q @ X, q @ Y
    U, s, Vt = np.linalg.svd(np.sqrt(q)[:, None] * (X - x_mean) / scale, full_matrices=False)
    gain = np.where(s > 1e-11 * s[0], s / (s**2 + lam), 0)
    coef = (Vt * gain[:, None] / scale).T @ U.T @ (np.sqrt(q)[:, None] * (Y - y_mean))
    return coef, y_mean - x_mean @ coef


def held_out(X, Y, lams, splits, weight=None, scale=lambda rows: 1.0):
    """The cross-validation error at each lam, by refitting for every split."""
    weight, Y = np.ones(len(X)) if weight is None else weight, Y.reshape(len(Y), -1)
    errors, total = np.zeros(len(lams)), 0.0
    for train, test in splits:
        total += weight[test].sum()
        for i, lam in enumerate(lams):
            coef, intercept = refit(X[train], Y[train], lam, weight[train], scale(train))
            errors[i] += weight[test] @ ((X[test] @ coef + intercept - Y[test]) ** 2).mean(axis=1)
    return errors / total


def relative(found, right):
    return np.linalg.norm(np.asarray(found) - right) / np.linalg.norm(right)


def table(n=40, p=5, targets=None, seed=0):
    """Correlated columns with their own units and offsets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    shape = () if targets is None else (targets,)
    y = X @ rng.normal(size=(p, *shape)) + rng.normal(size=(n, *shape)) + 3
    return (X + rng.normal(size=p)) * 10 ** rng.uniform(-0.7, 0.7, p), y


def with_spectrum(eigenvalues, n=50, seed=0):
    """Centred data whose MSE has a Hessian with these eigenvalues."""
    rng, p = np.random.default_rng(seed), len(eigenvalues)
    noise = rng.normal(size=(n, p))
    U, V = np.linalg.qr(noise - noise.mean(axis=0))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = U * np.sqrt(n * np.asarray(eigenvalues) / 2) @ V.T
    return X, X @ V.sum(axis=1)


def quintic(seed=3):
    random = np.random.RandomState(seed)
    x = random.uniform(0, 10, 10)
    y = x**5 - 22 * x**4 + 161 * x**3 - 403 * x**2 + 36 * x + 938 + random.normal(0, 30, 10)
    return x[:, None], y


def batches(seed, n_rows, size, sampling, steps):
    """The rows that jaxridge reads at each step, for a plain loop to read too."""
    import jax

    from jaxridge.descent.batches import Sampler

    rows = jax.vmap(Sampler.of(n_rows, size, sampling).rows, (None, 0))
    return np.asarray(rows(np.uint32(seed), np.arange(steps)))

"""Cholesky QR, repeated for the columns that a Gram matrix cannot resolve.

A Gram matrix squares the columns, so it loses any part of one below 1e-8 of its length. Such a
weak column is replaced by its residual on the others, G = F·W, which is measured anew. Errors are
then relative to G's own small length, so each pass sees several digits further (Stathopoulos and
Wu, 2002). In the end each residual is either orthogonal to the others, or no longer than its noise.
"""

from typing import NamedTuple

import numpy as np

from jaxridge.numerics import gram
from jaxridge.numerics.arrays import EPSILON, hosted
from jaxridge.numerics.double import Double
from jaxridge.numerics.triangular import solve_upper
from jaxridge.problem import rank
from jaxridge.problem.data.sources import MARGIN, Products, Source

RESOLUTION = 1e-6  # of a column's length: a pivot this large has enough digits to aim the next pass
ORTHOGONAL = 0.03  # a residual whose pivot is this much of its length needs no further pass
MAX_PASSES = 7  # each gains 6 digits or more, and double-double has 32


class Residuals(NamedTuple):
    """Combinations W of the columns: first the independent ones, then those that are noise."""

    W: Double
    pivots: np.ndarray  # the lengths of the independent ones
    R: np.ndarray  # the weak columns of F's factor, with a new row for each of those
    z: np.ndarray  # the targets in the new rows
    left: np.ndarray  # a factor of the others: ‖left·m‖ is the length of their combination m
    rounding: np.ndarray  # of each of the others


def reorthogonalise(
    T: np.ndarray, z: np.ndarray, strong: np.ndarray, weak: np.ndarray, source: Source
) -> Residuals | None:
    """Extend the factor T and targets z of the `strong` columns to the `weak` ones.

    Throughout, F_weak = F_strong·C + G·U. It returns None if the passes do not converge.
    """
    scatter = source.scatter
    W = Double.of((np.arange(len(scatter.scale))[:, None] == weak).astype(float))
    C = np.zeros((len(strong), len(weak)))
    U = np.eye(len(weak))
    FG = hosted(scatter.gram)[:, weak]
    products = Products(FG, FG[weak], hosted(scatter.cross)[weak])
    lengths = scatter.sizes[weak]
    precisely = source.is_small
    for passes in range(MAX_PASSES):
        # Factorise what the strong columns leave of G, and apply the rule for rank to it.
        above = solve_upper(T, products.FG[strong], transpose=True)
        noise = source.noise.combinations(W.high)
        rounding = source.rounding(W.high, precisely)
        floor = np.maximum(noise, rounding)
        qr = rank.reveal(
            _root(products.GG - above.T @ above, lengths), np.maximum(floor, RESOLUTION * lengths)
        )
        k = int(qr.independent.sum())
        real, null = np.split(hosted(qr.order), [k])
        S = hosted(qr.R * qr.noise[qr.order])
        pivots = np.diag(S)[:k]

        # One step of Gram-Schmidt: the old G is F_strong·B + (the new G)·step.
        B = solve_upper(T, above)
        step = np.eye(len(weak))
        step[:k] = S[:k] / pivots[:, None]
        along_strong = np.zeros_like(W.high)
        along_strong[strong] = B
        W = (W - along_strong)[:, hosted(qr.order)].times(solve_upper(step, np.eye(len(weak))))
        C += B @ U
        U = step @ U[qr.order]

        # A column must not have been dropped for this pass's own errors. A pass in float64 will do
        # while its rounding is of the order of the inputs' noise.
        orthogonal = (abs(pivots) > ORTHOGONAL * lengths[real]).all()
        resolved = (RESOLUTION * lengths <= floor)[null].all()
        precise = precisely or (rounding <= MARGIN * noise)[null].all()
        if passes and orthogonal and resolved and precise:
            R = np.vstack([T @ C, pivots[:, None] * U[:k]])
            targets = solve_upper(S[:k, :k], (products.GY - above.T @ z)[real], transpose=True)
            return Residuals(W, pivots, R, targets, S[k:, k:], rounding[null])
        precisely = precisely or (passes > 0 and not precise)
        products = source.products(W, precisely)
        lengths = np.sqrt(abs(np.diag(products.GG)))
    return None


def _root(schur: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A square S with SᵀS = `schur`, up to the rounding of products of columns of these lengths."""
    S = gram.pivoted_cholesky(schur, EPSILON**0.5 * lengths)[0]
    return np.pad(S, [(0, len(schur) - len(S)), (0, 0)])

"""A factor and a rank from a Gram matrix, with every doubtful direction tried against the rows.

A Gram matrix resolves a column only down to about 1e-8 of its length, and no tolerance tells a
small direction from accumulated rounding. So a weak column is replaced by its residual on the
others, G = F·W, which is measured anew on the rows: Cholesky QR, repeated where it is needed.
Either G comes to stand clear of the rest, or it sinks into the rounding of the data: a null vector.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpstrf

from jaxridge.numerics.arrays import EPSILON, nonzero, norms, solve_upper
from jaxridge.numerics.double import Double
from jaxridge.numerics.parallel import serial_if_brief

TRUSTED = 3e-3  # of a column's length: a Gram product gives such a pivot 11 digits
RESOLVED = 1e-6  # and such a pivot enough digits to aim the next pass
SHARP = 0.03  # a residual that keeps this much of its length needs no further pass
CLEAR = 30  # times the noise: nearer than this, a direction may be noise itself
SPARE = 8  # the noise within the columns' span may be this much more than that outside it
FINE = 1e-12  # a doubt in a null vector that is not worth a pass in double-double
MAX_PASSES = 6  # each gains 6 digits or more, and double-double has 32


class Evidence(Protocol):
    """What can be asked of the centred rows F. Each column of W combines those of F."""

    def noise(self, W: np.ndarray) -> np.ndarray:
        """The length that F·W could have from the rounding of the data alone."""

    def rounding(self, W: np.ndarray, exactly: bool) -> np.ndarray:
        """The length of the error in F·W, computed in float64 or `exactly`, in double-double."""

    def vanishing(self, W: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """W rounded to short numbers, and which of those make F·W exactly 0."""

    def moments(self, W: Double, exactly: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """FᵀG, GᵀG and GᵀY, for G = F·W."""


class Revealed(NamedTuple):
    R: np.ndarray  # (rank, columns), with RᵀR = FᵀF
    z: np.ndarray  # Rᵀz = FᵀY
    null: np.ndarray  # (columns, nullity), with F·null = 0
    dependent: np.ndarray  # null[dependent] is the identity
    doubt: np.ndarray  # how far each entry of `null` may be off; 0 for one that is exact


def reveal(
    gram: np.ndarray, cross: np.ndarray, sizes: np.ndarray, noise: np.ndarray, rows: Evidence
) -> Revealed | None:
    """From FᵀF and FᵀY, whose rounding goes with the columns' `sizes`. None if passes fail.

    `noise` bounds what the rounding of the data can add to each column.
    """
    R, strong, weak = pivoted_cholesky(gram, np.maximum(TRUSTED * sizes, CLEAR * noise))
    T, p = R[:, strong], len(gram)
    z = solve_upper(T, cross[strong], transpose=True)
    W = np.zeros((p, len(weak)))
    if len(weak) == 0:
        return Revealed(R, z, W, weak, W)
    # One-hot columns, copies and totals have short coefficients, which one cheap look confirms.
    W[weak, np.arange(len(weak))], W[strong] = 1, -solve_upper(T, R[:, weak])
    left = np.diag(gram)[weak] - (R[:, weak] ** 2).sum(axis=0)
    likely = np.flatnonzero(left <= (CLEAR * RESOLVED * sizes[weak]) ** 2)
    flat = np.diag(gram)[weak] <= noise[weak] ** 2
    W[np.ix_(strong, flat)], likely = 0, np.union1d(likely, np.flatnonzero(flat))
    short, proven = rows.vanishing(W[:, likely])
    proven |= flat[likely]
    found = Revealed(R, z, short[:, proven], weak[likely[proven]], 0 * short[:, proven])
    rest = np.delete(weak, likely[proven])
    return _sharpen(found, strong, rest, gram, sizes, rows) if len(rest) else found


def _sharpen(
    found: Revealed,
    strong: np.ndarray,
    weak: np.ndarray,
    gram: np.ndarray,
    sizes: np.ndarray,
    rows: Evidence,
) -> Revealed | None:
    T, r, m = found.R[:, strong], len(strong), len(weak)
    W = Double.of(np.eye(len(gram))[:, weak])
    FG, GG, GY, size = gram[:, weak], gram[np.ix_(weak, weak)], None, sizes[weak]
    back = np.eye(r + m, m, -r)  # F's weak columns, in terms of its strong ones and G
    exactly = False
    for _ in range(MAX_PASSES + 1):
        noise, floor = rows.noise(W.high), rows.rounding(W.high, exactly)
        above = solve_upper(T, FG[strong], transpose=True)
        least = np.maximum(noise, floor)
        schur = GG - above.T @ above
        S, real, null = pivoted_cholesky(schur, np.maximum(RESOLVED * size, least))
        pivots = S[np.arange(len(real)), real]
        # G = strong·C + (the residuals of G's columns, each on those before it)·U
        U = np.eye(m)
        U[real] = S / pivots[:, None]
        C, order = solve_upper(T, above), np.r_[real, null]
        step = np.empty((m, m))
        step[np.ix_(order, order)] = solve_upper(U[np.ix_(order, order)], np.eye(m))
        correction = np.zeros_like(W.high)
        correction[strong] = C
        W = (W - correction).times(step)
        settled = (pivots > SHARP * size[real]).all() and (RESOLVED * size <= least)[null].all()
        # Float64 will do for a null vector if the data's rounding is as coarse, and not magnified.
        smallest = min(pivots.min(initial=np.inf), np.diag(T).min(initial=np.inf))
        unsure = not exactly and (floor > np.minimum(noise, FINE * smallest))[null].any()
        if GY is not None and settled and not unsure:
            break
        exactly |= GY is not None and unsure
        back = np.vstack([back[:r] + C @ back[r:], U @ back[r:]])
        FG, GG, GY = rows.moments(W, exactly)
        size = np.sqrt(abs(np.diag(GG)))
    else:
        return None
    R = np.vstack([found.R, np.zeros((len(real), len(gram)))])
    R[:, weak] = np.vstack([T @ back[:r] + above @ back[r:], S @ back[r:]])
    z = np.vstack(
        [found.z, solve_upper(S[:, real], (GY - above.T @ found.z)[real], transpose=True)]
    )
    if len(null) == 0:
        return found._replace(R=R, z=z)
    # How far noise of length 1 can move each coefficient: the rows of R's inverse.
    inverse = np.zeros((len(gram), r))
    inverse[strong] = solve_upper(T, np.eye(r))
    reach = norms(np.hstack([inverse, W.high[:, real] / pivots]).T)
    mix = np.linalg.inv(W.high[np.ix_(weak[null], null)])
    left = np.sqrt(abs(np.diag(schur) - (S**2).sum(axis=0)))  # the noise that the rows did show
    seen = np.minimum(least, SPARE * left + floor + (RESOLVED * size + noise) / CLEAR)
    seen = seen[null] @ abs(mix)
    # Unmixing can cancel many digits, so it is done exactly, and again for the rounding of `mix`.
    unmixed, noise = W[:, null].times(mix), least[null] @ abs(mix)
    V = unmixed.high @ np.linalg.inv(unmixed.high[weak[null]])
    V[weak[null]], reach[weak[null]] = np.eye(len(null)), 0
    doubt = np.outer(reach, seen)
    for j in range(len(null)) if (pivots > CLEAR**2 * least[real]).all() else ():
        V[:, j], doubt[:, j] = _simplest(R, V[:, j], reach, noise[j], seen[j])
    return Revealed(
        R,
        z,
        np.hstack([found.null, V]),
        np.r_[found.dependent, weak[null]],
        np.hstack([found.doubt, doubt + EPSILON * abs(V) * (doubt > 0)]),
    )


def _simplest(
    R: np.ndarray, v: np.ndarray, reach: np.ndarray, noise: float, seen: float
) -> tuple[np.ndarray, np.ndarray]:
    """A null vector without the entries that noise explains, which units would magnify."""
    idle = (abs(v) <= reach * noise) & (reach > 0)
    if not idle.any():
        return v, reach * seen
    used = (reach > 0) & ~idle
    Q, T = np.linalg.qr(R[:, used])
    lost = R[:, idle] @ v[idle]
    if (missed := np.linalg.norm(lost - Q @ (Q.T @ lost))) > noise * idle.sum():
        return v, reach * seen
    v, doubt, inverse = np.where(idle, 0, v), 0 * reach, solve_upper(T, np.eye(len(T)))
    v[used] += inverse @ (Q.T @ lost)
    doubt[used] = norms(inverse.T) * (seen + missed)
    return v, doubt


def pivoted_cholesky(
    gram: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, the columns whose pivots exceed their `least`, and the rest. R[:, those] is triangular."""
    scale = nonzero(least)
    scaled = gram / scale
    scaled /= scale[:, None]
    rank, order, factor = 0, np.arange(len(gram)), scaled
    if np.diag(scaled).max(initial=0) > 1:  # LAPACK takes a first pivot of any size
        with serial_if_brief(gram):
            factor, order, rank, _ = dpstrf(scaled.T, tol=1.0, lower=1, overwrite_a=1)
        order = order - 1
    for i in range(1, rank):  # in place, since this matrix can be the largest that a fit holds
        factor[:i, i] = 0
    R = factor.T[:rank].take(np.argsort(order), axis=1)
    R *= scale
    return R, order[:rank], np.sort(order[rank:])

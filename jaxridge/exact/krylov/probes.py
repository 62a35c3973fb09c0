"""What a few short runs can tell of a spectrum that is never computed."""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from jaxridge.exact.krylov import lanczos
from jaxridge.exact.krylov.solver import PROVABLE, Krylov
from jaxridge.numerics import parallel
from jaxridge.numerics.arrays import nonzero, norms
from jaxridge.problem.sparse.design import AT_ONCE

PROBE_ENTRIES = 2**17  # a small problem gets probes to make a product this large
MAX_PROBES = 32  # and no more than this many
BIAS = 0.1  # of √df, which is about the standard error: what a run's early end may add
NODES = 2  # lams to a decade: df is smooth in log(lam)
ORDER = 5  # of the spline through them
PER_DECADE = 5  # lams of the default grid: here each has a price
GRID_STEPS = 200  # what one more decade may cost, when nobody has named the lams
GRID_ERROR = 1e-7  # the bound that it must reach in them
BELOW = 1e-2  # of the smallest column's square: under it, lam hardly shrinks any column


class Estimate(NamedTuple):
    value: np.ndarray
    se: np.ndarray


def degrees_of_freedom(krylov: Krylov, lams: np.ndarray) -> Estimate:
    """tr P, where P = H(H + lam)⁻¹, as the mean of bᵀPb over random b (Girard, Hutchinson).

    For b on the sphere of radius √p, the variance of bᵀPb is 2p/(p + 2)·(tr P² − (tr P)²/p), and
    the same runs estimate that. Below the provable lams, df is that of the least of them, and its
    error covers the way up to the most that the rank can be.
    """
    exact = 0 * lams if krylov.block is None else krylov.block.df(lams)
    if krylov.floor == 0:
        return Estimate(exact, 0 * lams)
    logs = np.log10(np.maximum(lams, krylov.floor))
    nodes = np.linspace(logs.min(), logs.max(), max(int(NODES * np.ptp(logs)), ORDER) + 1)
    if len(np.unique(logs)) <= len(nodes):
        nodes, back = np.unique(logs, return_inverse=True)
        df, se = _estimates(krylov, 10**nodes)[:, back]
    else:
        df, se = np.log(np.maximum(_estimates(krylov, 10**nodes), np.finfo(float).tiny))
        df, se = np.exp([make_interp_spline(nodes, df, ORDER)(logs), np.interp(logs, nodes, se)])
    most = min(krylov.problem.A.shape[0], np.count_nonzero(krylov.inverse))
    return Estimate(exact + df, np.where(lams < krylov.floor, np.maximum(most - df, se), se))


@parallel.blas_threads()
def default_lams(krylov: Krylov) -> np.ndarray:
    """Down from the largest eigenvalue, for as long as a modest run can bound the error."""
    largest = lanczos.largest_eigenvalue(krylov.product, len(krylov.inverse))
    if largest <= krylov.floor:  # the columns outside the block add nothing to it
        largest = krylov.diagonal.max() or 1.0
    smallest = krylov.diagonal[krylov.diagonal > 0].min(initial=largest)
    least = largest / 10
    v = np.zeros((len(krylov.inverse), 1))
    while least > max(BELOW * smallest, 100 * PROVABLE * largest):
        fits = krylov.improve(v, np.array([least / 10]), 0, GRID_ERROR / 10, GRID_STEPS)
        if fits.error[0] > GRID_ERROR:
            break
        least /= 10
    lams = np.geomspace(least, largest, round(PER_DECADE * np.log10(largest / least)) + 1)
    top = 0 if krylov.block is None else krylov.block.sigma.max(initial=0) ** 2
    if top <= largest:
        return lams
    # Up there only the few dwarfing columns are left, and a lam to a decade shows them.
    return np.r_[lams, np.geomspace(largest, top, math.ceil(np.log10(top / largest)) + 1)[1:]]


def _estimates(krylov: Krylov, lams: np.ndarray) -> np.ndarray:
    """tr P at each lam, and its standard error, with the most that the runs' early end adds."""
    used = krylov.inverse > 0
    p = np.count_nonzero(krylov.inverse)
    count = int(np.clip(PROBE_ENTRIES // krylov.problem.A.size, 1, MAX_PROBES))
    probes = np.random.default_rng(0).standard_normal((len(used), count)) * used[:, None]
    probes *= np.sqrt(p) / nonzero(norms(probes))
    images = krylov.product(probes)
    size = max(AT_ONCE // count, 1)

    def solve(some: np.ndarray) -> np.ndarray:
        """x = Pb solves (H + lam)·x = Hb. Then bᵀPb = bᵀx + (b − x)ᵀr/lam, up to ‖r/lam‖²."""
        shifts = np.repeat(some, count)
        b = np.tile(probes, len(some))
        Hb = np.tile(images, len(some))
        # By the diagonal alone df comes out too high, and ‖x‖² is at most df.
        rough = np.array([(krylov.diagonal / (krylov.diagonal + lam)).sum() for lam in shifts])
        tolerances = shifts * np.sqrt(BIAS / np.sqrt(np.maximum(rough, 1)))

        def product(v: np.ndarray, _: np.ndarray) -> np.ndarray:
            return krylov.product(v)

        if count == 1 and krylov.shares_a_run(lams):
            allowed = (tolerances / shifts).min()
            x = lanczos.solve_shifted(krylov.product, images[:, 0], shifts, allowed).T.copy()
        else:
            start = (np.zeros_like(b), Hb)
            diagonal = krylov.preconditioner
            x = lanczos.conjugate_gradients(product, diagonal, shifts, start, tolerances)
        r = Hb - krylov.product(x) - shifts * x
        df = (b * x + (b - x) * r / shifts).sum(axis=0)
        spread = norms(x - b * (b * x).sum(axis=0) / p) ** 2
        bias = norms(r / shifts) ** 2
        df, spread, bias = np.reshape([df, spread, bias], (3, len(some), count)).mean(axis=2)
        return np.array([df, np.hypot(np.sqrt(2 * p / (p + 2) * spread / count), bias)])

    return np.hstack([solve(lams[start : start + size]) for start in range(0, len(lams), size)])

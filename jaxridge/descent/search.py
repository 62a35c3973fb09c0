"""The search for a learning rate where theory has none. It runs on NumPy, and traced by JAX.

Trials are judged by the training loss and its gradient alone, never by the closed form or by test
rows. The caller says how a trial is run, in an `Attempt`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jaxridge.descent.history import Record
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.planning import Setup
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, epsilon, namespace, nonzero
from jaxridge.numerics.control import repeat_while
from jaxridge.support.status import Code

LOWEST = 3e-3  # of the rates searched, on a problem of unit scale
HIGHEST = 3.0
PROVEN, FINISHED, UNFINISHED, RISKY, DIVERGED, UNTRIED = range(6)  # ranks; FINISHED is at rounding
TIED = 0.7  # the share of their digits in which two losses agree if only rounding parts them

# On all the rows.
OFFSETS = np.array([0, -1, 1, 2, -2, 3, -3, 4, 5], np.int32)  # notches down, in the order tried
NEIGHBOURS = 4  # how many of the offsets are tried after the first round
FIRST_HORIZON = 500
GROWTH = 4  # of the horizon, from one round to the next

# With minibatches.
WIDTH = 8  # rates that are tried side by side, on the same batches
SHORTER = 8  # times, that the runs of the first two rounds are
MIN_HORIZON = 100  # steps, below which a short run says little
SEEDS = np.array([1, 1, 1, 3], np.int32)  # in each round
BURST = 10  # times as high as the calmest rate's loss, which a stable rate's seldom rises
FIRST_SEED = 0x7A5E0000  # of the search's own seeds, far from any that a user would type


class Trial(NamedTuple):
    """How a run ended. A lower rank wins, then fewer steps, a lower loss and a lower gradient."""

    rank: Array
    steps: Array  # negated for a run that diverged, where later is better
    loss: Array
    grad_norm: Array
    rate: Array
    horizon: Array  # the length of its schedule
    rise: Array  # its highest recorded loss, over its first

    @staticmethod
    def of(code: Array, records: Record, rate: Array, horizon: Array) -> "Trial":
        """Of one run, or of several along a first axis."""
        xp = namespace(code)
        step, loss, grad_norm = (field[..., -1] for field in records[:3])
        ends = [code == int(end) for end in (Code.converged, Code.precision_limit, Code.diverged)]
        ranks = np.array([PROVEN, FINISHED, DIVERGED], np.int32)
        rank = xp.select(ends, ranks, np.int32(UNFINISHED))
        steps = xp.where(rank == DIVERGED, -step, step).astype(rate.dtype)
        rise = records.loss.max(axis=-1) / nonzero(records.loss[..., 0])
        return Trial(rank, steps, loss, grad_norm, rate, horizon + 0 * rank, rise)


class Attempt(Protocol):
    def __call__(self, rates: Array, horizon: Array, limit: Array, seed: Array) -> Trial:
        """A run at each of the peak `rates`, for `horizon` steps. None can win after `limit`."""


def best(attempt: Attempt, setup: Setup, low: Array, high: Array, steps: int) -> Trial:
    """The trial whose rate, between `low` and `high`, does best in a run of at most `steps`."""
    noisy = setup.options.batch_size
    if setup.tuning == "search" and noisy:
        return _with_minibatches(attempt, low, high, steps)
    if setup.tuning == "search":
        return _on_all_the_rows(attempt, low, high, steps, setup.options)
    # The rate is known, so this only gives a grid of hyperparameters something to compare.
    length = np.asarray(steps)
    if noisy:
        return Trial(*(field[0] for field in _over_seeds(attempt, np.ones(1), length, -1)))
    return attempt(np.ones(1), length, length, np.asarray(0))


def span(task: Task, optimizer: Optimizer, options: Options) -> tuple[Array, Array]:
    """The lowest and the highest rate worth searching.

    Rates that scale the gradient go as 1/M, and those that normalise it as the distance to go.
    Preconditioning makes both about 1; without it the span covers the two.
    """
    xp = namespace(task.lam)
    curvatures = nonzero(2 * task.lengths[:, None] ** 2)
    # The furthest that one unknown would move, were it the only one.
    distance = xp.abs(task.first.gradient.reshape(len(curvatures), -1) / curvatures).max()
    scales = nonzero(distance), 1 / task.hessian.largest
    least = xp.minimum(*scales)
    if task.is_population and options.batch_size:  # many inputs make small batches unstable
        least = xp.minimum(least, options.batch_size / nonzero(2 * (task.lengths**2).sum()))
    scale = optimizer.preset.scale
    return scale * LOWEST * least, scale * HIGHEST * xp.maximum(*scales)


def best_of(trials: Trial) -> Array:
    """The winner's place along the first axis. Among equals it is the first."""
    xp = namespace(trials.loss)
    ahead = xp.ones_like(trials.rank, bool)
    # Near the minimum, losses differ only by rounding, and the gradient says more.
    slacks = 0, 0, epsilon(trials.loss) ** TIED, 0
    for values, slack in zip(trials, slacks):
        least = xp.where(ahead, values, xp.inf).min(axis=0)
        ahead &= values <= least * (1 + slack)
    return xp.argmax(ahead, axis=0)


def _on_all_the_rows(
    attempt: Attempt, low: Array, high: Array, steps: int, options: Options
) -> Trial:
    """Try each rate on a short run, then those near the best on longer ones, until one finishes.

    `low` and `high` have a value for each search that runs side by side.
    """
    xp = namespace(low)
    notch = (low / high) ** (1 / (len(OFFSETS) - 1))

    def round_(state: tuple[Array, Array, Trial]) -> tuple[Array, Array, Trial]:
        horizon, count, best = state
        centre = best.rate
        settled = best.rank <= FINISHED

        def trial(k: Array, best: Trial) -> Trial:
            limit = xp.where(best.rank <= FINISHED, best.steps.astype(np.int32), horizon)
            rate = centre * notch ** xp.asarray(OFFSETS, low.dtype)[k]
            new = attempt(rate, horizon, limit.max(), xp.uint32(0))
            wins = (best_of(Trial(*map(xp.stack, zip(best, new)))) == 1) & ~settled
            return Trial(*(xp.where(wins, *pair) for pair in zip(new, best)))

        best = best._replace(rank=xp.where(settled, best.rank, np.int32(UNTRIED)))
        best = _fold(trial, 0, count, best)
        count = xp.where((horizon < steps) & (best.rank > FINISHED).any(), np.int32(NEIGHBOURS), 0)
        return xp.minimum(GROWTH * xp.minimum(horizon, (2**31 - 1) // GROWTH), steps), count, best

    # A short run can win only by reaching tol, and a named schedule spans the steps given.
    short = (options.tol > 0) & (options.schedule is None or options.steps is None)
    horizon = xp.where(short, np.int32(min(FIRST_HORIZON, steps)), np.int32(steps))
    count: Array = np.asarray(len(OFFSETS), np.int32)
    first = horizon, count, _untried(high * notch ** -int(OFFSETS.min()))
    return repeat_while(lambda state: state[1] > 0, round_, first)[2]


def _with_minibatches(attempt: Attempt, low: Array, high: Array, steps: int) -> Trial:
    """Four rounds of `WIDTH` rates, each spaced evenly in the logarithm about the last one's best.

    Two rounds of short runs cover the span, and then the gap between the best rate's neighbours.
    Longer runs favour lower rates, so the third round, at full length, looks mostly below, in
    steps of 2. The last, in steps of 2^(1/3), takes the mean over several seeds.
    """
    xp = namespace(low)
    places = np.arange(WIDTH) - (WIDTH - 1) / 2
    coarse = xp.log2(high / low) / (WIDTH - 1) * xp.asarray(places, low.dtype)
    fine = xp.asarray([places - 2, places / 3], low.dtype)
    octaves = xp.vstack([coarse, coarse * 2 / (WIDTH - 1), fine])
    short = max(steps // SHORTER, min(steps, MIN_HORIZON))
    horizons = xp.asarray([short, short, steps, steps], np.int32)

    def round_(k: Array, trials: Trial) -> Trial:
        centre = trials.rate[best_of(trials)]
        return _over_seeds(attempt, centre * 2 ** octaves[k], horizons[k], k)

    first = _untried(xp.full(WIDTH, xp.sqrt(low * high)))
    last = _marked_risky(_fold(round_, 0, len(SEEDS), first))
    return Trial(*(field[best_of(last)] for field in last))


def _over_seeds(attempt: Attempt, rates: Array, horizon: Array, round_: Array | int) -> Trial:
    """For each rate, the worst rank and rise and the totals of the rest, on this round's seeds."""
    xp = namespace(rates)

    def add(k: Array, total: Trial) -> Trial:
        new = attempt(rates, horizon, horizon, (FIRST_SEED + k).astype(np.uint32))
        return new._replace(
            rank=xp.maximum(total.rank, new.rank),
            steps=total.steps + new.steps,
            loss=total.loss + new.loss,
            grad_norm=total.grad_norm + new.grad_norm,
            rise=xp.maximum(total.rise, new.rise),
        )

    last = xp.asarray(SEEDS.cumsum(), np.int32)[round_]
    zero = _untried(rates)._replace(rank=xp.zeros_like(rates, np.int32))
    return _fold(add, last - xp.asarray(SEEDS)[round_], last, zero)


def _marked_risky(trials: Trial) -> Trial:
    """Mark the rates whose loss burst.

    With noise, the edge of stability is not sharp. A rate near it can end lowest on a few seeds,
    having recovered from its bursts, and end far higher on others.
    """
    xp = namespace(trials.loss)
    risky = (trials.rise > BURST * trials.rise.min()) & (trials.rank < RISKY)
    return trials._replace(rank=xp.where(risky, np.int32(RISKY), trials.rank))


def _untried(rate: Array) -> Trial:
    xp = namespace(rate)
    zero = xp.zeros_like(rate)
    count = xp.zeros_like(rate, np.int32)
    return Trial(count + UNTRIED, zero, zero, zero, rate, count, zero)


def _fold(
    body: Callable[[Array, Trial], Trial], start: Array | int, stop: Array | int, trial: Trial
) -> Trial:
    """`lax.fori_loop`, or on NumPy a plain loop."""
    first = namespace(start).asarray(start, np.int32), trial
    return repeat_while(lambda at: at[0] < stop, lambda at: (at[0] + 1, body(*at)), first)[1]

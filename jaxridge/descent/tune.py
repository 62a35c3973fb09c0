"""Learning rates and step budgets: from the Hessian where there is a theory, else by a search."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxridge.descent.batches import Sampler
from jaxridge.descent.history import Record
from jaxridge.descent.loop import Plan
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task
from jaxridge.descent.stop import Goal
from jaxridge.numerics.arrays import Array, Scalar, T, epsilon, namespace
from jaxridge.support.status import Code

MIN_STEPS = 10_000
WORK = 4e9  # multiplications in a budget: a few seconds
STEP_COST = 2000  # of the loop itself, in multiplications
STEPS_PER_KAPPA = 50  # gradient descent gains a digit in about κ steps, and Nesterov may lag
SEARCHED_STEPS, SEARCHED_BATCHES = (
    128_000,
    32_000,
)  # less than WORK allows, as a search repeats them
MARGIN = 1e-3  # of M, which keeps gradient descent off the edge of stability
LEAVING = 1 + 1e-3  # of its first loss: a run that ends higher was diverging, if slowly
NOISE_LEAVING = 4  # the same for minibatches, whose noise doubles the loss at half the stable rate

LOWEST, HIGHEST = 3e-3, 3.0  # of the rates searched, on a problem of unit scale
CENTRE = 3  # the likeliest of the candidates, which are counted from the highest
OFFSETS = np.array([0, -1, 1, 2, -2, 3, -3, 4, 5], np.int32)  # from the centre, in the order tried
NEIGHBOURS = 4  # how many of the offsets are tried after the first round
FIRST_HORIZON, GROWTH = 500, 4
PROVEN, FINISHED, UNFINISHED, DIVERGED, UNTRIED = range(5)  # ranks; the second ended at rounding
TIED = 0.7  # the share of their digits in which two losses agree if only rounding parts them


class Job(NamedTuple):
    """A run as the user asked for it."""

    task: Task
    optimizer: Optimizer
    options: Options

    @property
    def tuning(self) -> str:
        """How the rate is found. Theory holds only for the plain method, on all the rows."""
        if self.optimizer.rate is not None:
            return "given"
        tuning = self.optimizer.preset.tuning
        changed = self.optimizer.hyperparameters or self.options.batch_size
        return "search" if changed and tuning in ("gradient", "momentum") else tuning


def budget(job: Job) -> int:
    """Enough steps for gradient descent at this conditioning, within a few seconds' work."""
    task, optimizer, options = job
    if options.steps is not None:
        return options.steps
    if optimizer.preset.tuning == "line_search":
        return MIN_STEPS
    work = task.A.size * len(task.c) * (1 + (options.batch_size or 0) / len(task.z)) + STEP_COST
    most = max(int(WORK / work), MIN_STEPS)
    if job.tuning == "search":
        return min(most, SEARCHED_BATCHES if options.batch_size else SEARCHED_STEPS)
    return int(np.clip(STEPS_PER_KAPPA * task.hessian.condition, MIN_STEPS, most))


def plan(job: Job, steps: Array | int, choice: Array | int = 0) -> Plan:
    """The run in numbers. If its rate is searched, the `choice`-th candidate."""
    task, optimizer, options = job
    xp, dtype = namespace(task.lam), task.lam.dtype
    m, M, length = task.hessian.smallest, task.hessian.largest, xp.asarray(steps, dtype)
    rate, decay_steps, tuned = optimizer.rate, optimizer.decay_steps, {}
    # A singular Hessian has no best momentum, so it gets the most that the steps can resolve.
    kappa = xp.where(m > 0, task.hessian.condition, xp.maximum(length / 10, 1) ** 2)
    if job.tuning == "search":
        low, high = span(task, optimizer)
        rate = high * (low / high) ** (xp.asarray(choice, dtype) / (len(OFFSETS) - 1))
        decay_steps = xp.maximum(length, 1)
    elif job.tuning == "gradient":
        rate = 2 / (M + xp.maximum(m, MARGIN * M))
    elif job.tuning == "momentum":  # Polyak's values
        root = xp.sqrt(kappa)
        rate, tuned = 4 / M / (1 + 1 / root) ** 2, {"momentum": ((root - 1) / (root + 1)) ** 2}
    elif job.tuning == "chebyshev":
        rate = 2 / M / (1 + 1 / kappa)
    elif rate is None:
        rate = 1.0
    if optimizer.preset.tuning == "chebyshev":
        tuned = {"condition": kappa} | optimizer.traced
    if optimizer.preset.tuning == "momentum" and not optimizer.hyperparameters:
        tuned = {**optimizer.preset.defaults, **tuned}  # traced either way, to share a compilation
    optimizer = replace(
        optimizer, rate=rate, decay_steps=decay_steps, traced=optimizer.traced | tuned
    )
    tol, sampler = xp.asarray(options.tol, dtype), None
    if options.batch_size and task.sample is not None:
        n, iid = len(task.sample), options.sampling == "iid"
        size = options.batch_size if iid else min(options.batch_size, n)
        sampler = Sampler(xp.asarray(options.random_state, np.uint32), n, size, iid)
    leaving = NOISE_LEAVING if sampler else LEAVING
    if job.tuning == "momentum":  # Polyak's values are stable, but their first steps climb
        leaving = np.inf
    return Plan(
        jax.tree.map(lambda number: xp.asarray(number, dtype), optimizer),
        Goal(xp.asarray(steps, np.int32), tol, tol, xp.asarray(leaving, dtype)),
        sampler,
        np.asarray(options.average, np.int32) if options.average else None,
    )


def span(task: Task, optimizer: Optimizer) -> tuple[Array, Array]:
    """The lowest and the highest rate worth searching.

    Rates that scale the gradient go as 1/M, and those that normalise it as the distance to go.
    Preconditioning makes both about 1; without it the span covers the two.
    """
    xp, scales = namespace(task.lam), (task.distance, 1 / task.hessian.largest)
    scale = optimizer.preset.scale
    return scale * LOWEST * xp.minimum(*scales), scale * HIGHEST * xp.maximum(*scales)


class Trial(NamedTuple):
    """One candidate's run. A lower rank wins, then a lower score, then a lower gradient."""

    rank: Array
    score: Array  # the steps of a finished run, and otherwise its loss
    grad_norm: Array
    choice: Array
    horizon: Array


def search(
    attempt: Callable[[Array, Array, Array], tuple[Array, Record]],
    steps: int,
    tol: Scalar,
    like: Array,
) -> Trial:
    """Try each rate on a short run, then those near the best on longer ones, until one finishes.

    `attempt(choice, horizon, limit)` gives a run's status and last record; past step `limit` it
    cannot win. Runs are judged by the loss and the gradient alone, never by the answer. `like` has
    a float for each search that runs side by side. If it is traced, so is the search.
    """
    xp = namespace(like)
    loop: Callable = _while if xp is np else jax.lax.while_loop

    def round_(horizon: Array, count: Array, best: Trial) -> tuple[Array, Array, Trial]:
        centre, settled = best.choice, best.rank <= FINISHED

        def trial(k: Array, best: Trial) -> tuple[Array, Trial]:
            choice, finished = centre + xp.asarray(OFFSETS)[k], best.rank <= FINISHED
            limit = xp.where(finished, xp.where(finished, best.score, 0).astype(np.int32), horizon)
            code, last = attempt(choice, horizon, limit.max())
            new = _graded(code, last, choice, horizon)
            wins = _beats(new, best) & ~settled & (last.step <= limit)
            return k + 1, Trial(*(xp.where(wins, *pair) for pair in zip(new, best)))

        best = best._replace(rank=xp.where(settled, best.rank, blank.rank))
        _, best = loop(lambda at: at[0] < count, lambda at: trial(*at), (np.int32(0), best))
        count = xp.where((horizon < steps) & (best.rank > FINISHED).any(), np.int32(NEIGHBOURS), 0)
        return xp.minimum(GROWTH * xp.minimum(horizon, (2**31 - 1) // GROWTH), steps), count, best

    whole = xp.zeros_like(like, np.int32)
    blank = Trial(whole + UNTRIED, xp.zeros_like(like), xp.zeros_like(like), whole + CENTRE, whole)
    horizon = xp.where(tol > 0, np.int32(min(FIRST_HORIZON, steps)), np.int32(steps))
    first = horizon, np.int32(len(OFFSETS)), blank
    return loop(lambda at: at[1] > 0, lambda at: round_(*at), first)[2]


def _graded(code: Array, last: Record, choice: Array, horizon: Array) -> Trial:
    xp = namespace(code)
    ends = [code == int(end) for end in (Code.converged, Code.precision_limit, Code.diverged)]
    rank = xp.select(ends, np.array([PROVEN, FINISHED, DIVERGED], np.int32), np.int32(UNFINISHED))
    score = xp.where(rank <= FINISHED, last.step.astype(last.loss.dtype), last.loss)
    return Trial(rank, score, last.grad_norm, choice, horizon)


def _beats(new: Trial, old: Trial) -> Array:
    # Near the minimum, losses differ only by rounding, and the gradient says more.
    level = abs(new.score - old.score) <= epsilon(old.score) ** TIED * old.score
    better = namespace(level).where(level, new.grad_norm < old.grad_norm, new.score < old.score)
    return (new.rank < old.rank) | ((new.rank == old.rank) & better)


def _while(going: Callable[[T], Array], body: Callable[[T], T], carry: T) -> T:
    while going(carry):
        carry = body(carry)
    return carry

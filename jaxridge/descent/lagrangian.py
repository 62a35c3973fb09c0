"""The constrained form, trained on its Lagrangian  MSE(w) + lam·(‖w‖² − radius²).

Descent on w alternates with ascent on lam, which rises while ‖w‖ is beyond the radius and falls
while it is inside. Projecting onto the ball would be right for plain gradient descent only.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxridge.descent import history
from jaxridge.descent.options import Options
from jaxridge.descent.outcome import Outcome
from jaxridge.numerics.arrays import Array, nonzero
from jaxridge.problem.quadratic import Problem
from jaxridge.support.status import Code

MAX_ROUNDS = 60  # bisection would have used up float64's digits by then
MIN_ROUNDS = 10  # that a given number of steps is shared among
NEAR = 1e-3  # a relative change of ‖w‖ that counts as small
BEST_ACCURACY = 1e-12  # that a round can be expected to prove


def ascend(
    problem: Problem,
    radius: float,
    options: Options,
    descend: Callable[[float, Array | None, Options], Outcome],
    theta: Array | None,
) -> Outcome:
    """Rounds of descent for one target, each from where the last ended, until lam settles."""
    accuracy = max(options.tol * NEAR, BEST_ACCURACY)  # lam is far more sensitive than ‖w‖
    lengths = problem.penalty.lengths
    slope = (problem.A.T @ problem.z)[lengths > 0, 0] / lengths[lengths > 0]
    lam = float(nonzero(np.linalg.norm(slope))) / radius  # the multiplier if A were negligible
    low = 0.0
    high = math.inf
    left = options.steps
    whole = None
    tried = list[tuple[float, float]]()
    for _ in range(MAX_ROUNDS):
        steps = None if left is None else min(left, max((options.steps or 0) // MIN_ROUNDS, 1))
        run = descend(lam, theta, replace(options, tol=accuracy, steps=steps))
        whole = run if whole is None else _joined(whole, run)
        theta = run.records.theta[-1]
        left = None if left is None else left - int(run.records.step[-1])
        norm = float(problem.radius(theta)[0])
        gap = radius / norm - 1 if norm else math.inf  # nearly linear in lam, and 0 at the root
        low, high = (lam, high) if gap < 0 else (low, lam)
        tried.append((lam, gap))
        new = _next(tried, low, high)
        settled = abs(new - lam) <= 0.1 * options.tol * lam or abs(gap) <= accuracy
        if settled or run.code == Code.diverged:
            return whole
        if left == 0:
            break
        lam = new
    assert whole is not None
    return whole._replace(code=Code.max_steps)


def _joined(first: Outcome, second: Outcome) -> Outcome:
    """The second round's first record is the first round's last, at the new lam."""
    later = second.records._replace(step=second.records.step + first.records.step[-1])
    both = history.joined([history.take(first.records, np.s_[:-1]), later])
    steps = history.evenly(int(both.step[-1]), history.capacity(second.plan.task.start.size))
    records = history.without_repeats(history.at(both, steps))
    return second._replace(records=records, cost=first.cost.plus(second.cost))


def _next(tried: list[tuple[float, float]], low: float, high: float) -> float:
    """A secant step, kept inside what is known of the root."""
    lam, gap = tried[-1]
    if gap == math.inf or high == 0:
        return 0.0
    if len(tried) == 1:
        return lam / (1 + gap) if abs(gap) < NEAR else lam * (2 if gap < 0 else 0.5)
    before, gap_before = tried[-2]
    guess = lam - gap * (lam - before) / (gap - gap_before) if gap != gap_before else -math.inf
    if low < guess < high or gap == 0:
        return guess
    if high == math.inf:
        return 10 * lam
    if low > 0:
        return math.sqrt(low * high)
    # No lam has been too small yet. When ‖w‖ has stopped growing, try the constraint as slack.
    flat = abs(gap - gap_before) < NEAR * gap and all(value > 0 for value, _ in tried)
    return 0.0 if flat else high / 30

"""What can be measured of a finished run, for the advice to reason from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import bridge
from jaxridge.descent.engine import Plan
from jaxridge.descent.history import History
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task
from jaxridge.numerics.arrays import Array, epsilon, nonzero

MIN_RECORDS = 8  # records, below which a median says little
PROBE_STEPS = 20  # enough for a momentum or a short warm-up to have started


@dataclass(frozen=True)
class Case:
    """A finished run, in NumPy values."""

    status: str
    options: Options
    plan: Plan
    history: History
    unique: bool  # the minimiser is
    known: Array | None = None  # ‖w − w*‖ at each record, if the run has been graded
    unseen: float | None = None  # the share of the last such error that changes no prediction

    @property
    def task(self) -> Task:
        return self.plan.task

    @cached_property
    def condition(self) -> tuple[float, bool]:
        """κ, and whether it is only a floor: the most that a column, or the error, shows of it.

        A bound on κ from above is no evidence, nor are the zero eigenvalues that no step meets.
        """
        task = self.task
        gap = self.history.loss_gap
        if not task.hessian.bounds and (self.unique or self.unseen is None):
            return float(task.hessian.condition), False
        least = 2 * task.lengths[task.lengths > 0].min(initial=np.inf) ** 2
        if gap is not None and gap[-1] > 0 and self.distance[-1] > 0 and task.T.ndim == 1:
            least = min(least, 2 * gap[-1] * (task.T.max() / self.distance[-1]) ** 2)
        return float(task.hessian.largest / least), True

    @property
    def steps(self) -> int:
        return int(self.history.step[-1])

    @cached_property
    def distance(self) -> Array:
        """‖w − w*‖ at each record, or what the gradient suggests at a middling curvature."""
        if self.known is not None:
            return self.known
        m = self.task.hessian.smallest
        M = self.task.hessian.largest
        middling = np.sqrt(max(m, epsilon(self.task.z) * M) * M)
        return self.history.grad_norm * np.abs(self.task.T).max() / middling

    @cached_property
    def rates(self) -> Array:
        """The learning rate at each record."""
        optimizer = self.plan.optimizer
        if not (optimizer.schedule.own or callable(optimizer.schedule.shape)):
            return optimizer.rate_at(self.history.step)
        return np.asarray(jax.vmap(optimizer.rate_at)(self.history.step))

    def during(self, first: float, last: float = 1.0) -> Array:
        """The records between two shares of the run."""
        return (self.history.step >= first * self.steps) & (self.history.step <= last * self.steps)

    def moved(self, first: float, last: float = 1.0) -> float:
        """How far w went between two shares of the run."""
        ends = np.searchsorted(self.history.step, [first * self.steps, last * self.steps], "right")
        return float(np.linalg.norm(np.subtract(*self.history.coef[ends - 1])))

    def jitter(self, first: float, last: float = 1.0) -> float:
        """How far w strays from a smooth course, as a share of its distance from the answer."""
        part = self.during(first, last)
        if part.sum() < MIN_RECORDS:
            return 0.0
        bends = np.diff(self.history.coef[part].reshape(part.sum(), -1), 2, axis=0)
        # The second difference of independent noise is √6 times the noise.
        return (
            np.median(np.linalg.norm(bends, axis=1) / nonzero(self.distance[part][1:-1])) / 6**0.5
        )

    @property
    def stride(self) -> float:
        """The last move of w, as a share of its distance from the answer."""
        move = np.linalg.norm(np.diff(self.history.coef[-2:], axis=0))
        return float(move / nonzero(self.distance[-1]))

    @cached_property
    def fall(self) -> float:
        """By what factor the distance fell from the third quarter of the run to the last."""
        before = self.distance[self.during(0.5, 0.75)]
        after = self.distance[self.during(0.75)]
        return float(np.median(before) / nonzero(np.median(after))) if len(before) else np.inf

    @property
    def level(self) -> bool:
        """The second half of the run gained less than one step of gradient descent would."""
        late = self.history.loss[self.during(0.5)]
        one_step = self.history.grad_norm[-1] ** 2 / (2 * self.task.hessian.largest)
        return bool(len(late) >= MIN_RECORDS and late[0] - late[-1] < one_step / 2)


def first_rates(optimizer: Optimizer, like: Array) -> tuple[float, float]:
    """−update/gradient in the first two steps. For plain gradient descent, both are its rate."""
    u = jnp.zeros_like(like)
    once, opt_state = _step(optimizer, jnp.sum, u, optimizer.init(u))
    twice, _ = _step(optimizer, lambda u: 3 * u.sum(), once, opt_state)
    return -float(once.mean()), float((once - twice).mean()) / 3


@jax.jit
def weight_decay(optimizer: Optimizer, u: Array) -> Array:
    """By what share a step pulls the parameters towards 0 when the gradient is 0."""
    if bridge.searches_lines(optimizer.init(u)):
        return jnp.zeros(())

    def rest(
        _: int, carry: tuple[Array, bridge.OptimizerState]
    ) -> tuple[Array, bridge.OptimizerState]:
        return _step(optimizer, lambda v: 0 * v.sum() + 1, *carry)

    def after(u: Array) -> Array:
        return jax.lax.fori_loop(0, PROBE_STEPS, rest, (u, optimizer.init(u)))[0]

    # The optimizer's own noise is the same from both starts, so it cancels.
    near, far = jax.lax.map(after, jnp.stack([u, 2 * u]))
    moved = (far - near - u) / PROBE_STEPS
    inwards = -jnp.vdot(moved, u) / jnp.vdot(u, u)
    return jnp.where(inwards > 0.5 * jnp.linalg.norm(moved) / jnp.linalg.norm(u), inwards, 0)


@jax.jit
def replay(plan: Plan, u: Array, steps: Array | int) -> tuple[Array, Array]:
    """From u and a fresh state, on all the rows: the last finite point, and the steps to it."""

    def going(at: tuple) -> Array:
        return (at[0] < steps) & jnp.isfinite(at[2]).all()

    def step(at: tuple) -> tuple:
        t, _, u, opt_state = at
        return t + 1, u, *_step(plan.seeded, plan.task.loss, u, opt_state, t)

    t, before, u, _ = jax.lax.while_loop(going, step, (0, u, u, plan.seeded.init(u)))
    is_finite = jnp.isfinite(u).all()
    return jnp.where(is_finite, u, before), jnp.where(is_finite, t, t - 1)


def _step(
    optimizer: Optimizer, loss: bridge.Loss, u: Array, opt_state: bridge.OptimizerState, t: int = 0
) -> tuple[Array, bridge.OptimizerState]:
    slope = bridge.Slope.made_up(loss, *jax.value_and_grad(loss)(u))
    return bridge.update(optimizer.at(t), u, opt_state, slope)

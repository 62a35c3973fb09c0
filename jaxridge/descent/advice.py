"""Why a run missed. Each cause is named only on evidence, and otherwise the cause is "unknown"."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxridge.descent import bridge, stop, theory
from jaxridge.descent.history import History
from jaxridge.descent.loop import Plan
from jaxridge.descent.optimizer import Optimizer
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task
from jaxridge.descent.step import step
from jaxridge.numerics.arrays import Array, epsilon, nonzero, norms

ILL_CONDITIONED = 1e4


class Advice(str):
    """A sentence for people, with its three parts for programs."""

    cause: str
    evidence: str
    remedy: str

    def __new__(cls, cause: str, evidence: str, remedy: str) -> Advice:
        advice = super().__new__(cls, f"{cause}: {evidence} {remedy}")
        advice.cause, advice.evidence, advice.remedy = cause, evidence, remedy
        return advice

    def __getnewargs__(self) -> tuple[str, str, str]:
        return self.cause, self.evidence, self.remedy


@dataclass(frozen=True)
class Case:
    """The evidence: a finished run, in NumPy values."""

    status: str
    options: Options
    task: Task
    plan: Plan
    history: History

    @property
    def steps(self) -> int:
        return int(self.history.step[-1])

    @property
    def decays(self) -> bool:
        return self.plan.optimizer.decays

    @property
    def fall(self) -> float:
        """By what factor the gradient fell from the third quarter of the run to the last."""
        step, slope = self.history.step, self.history.grad_norm
        before = slope[(step >= self.steps / 2) & (step < 0.75 * self.steps)]
        after = slope[step >= 0.75 * self.steps]
        return float(np.median(before) / max(np.median(after), 1e-300)) if len(before) else np.inf

    @property
    def drift(self) -> float:
        """The net relative change of w per step, over the second half."""
        middle = np.searchsorted(self.history.step, self.steps / 2, "right") - 1
        coef, span = self.history.coef, max(self.steps - self.history.step[middle], 1)
        return float(
            np.linalg.norm(coef[-1] - coef[middle]) / nonzero(np.linalg.norm(coef[-1])) / span
        )

    @property
    def wandering(self) -> bool:
        """In the second half, the gradient went up about as often as down, and got nowhere."""
        changes = np.diff(self.history.grad_norm[self.history.step >= self.steps / 2])
        return len(changes) >= 10 and (changes > 0).mean() > 0.2 and self.fall < 2

    @property
    def level(self) -> bool:
        """The loss has stopped falling, next to what the gradient says is left to gain."""
        late = self.history.loss[self.history.step >= self.steps / 2]
        left = self.history.grad_norm[-1] ** 2 / (2 * self.task.hessian.largest)
        return len(late) >= 5 and late[0] - late[-1] < 0.5 * left


def diagnose(case: Case) -> Advice | None:
    if case.status in ("converged", "running"):
        return None
    if case.status == "invalid_input":
        return Advice(
            "invalid input", "There is a NaN, an infinity, or a negative lam or weight.", "Fix it."
        )
    rules = [_unstable] if case.status == "diverged" else _SHORT_OF_THE_ANSWER
    found = next(filter(None, (rule(case) for rule in rules)), None)
    return found or Advice(
        "unknown",
        f"The run ended as {case.status!r} after {case.steps:,} steps, with a gradient of "
        f"{case.history.grad_norm[-1]:.2g} that began at {case.history.grad_norm[0]:.2g}.",
        'Look at its history, or compare it with "lbfgs".',
    )


def _unstable(case: Case) -> Advice | None:
    rate, M = float(case.plan.optimizer.rate), float(case.task.hessian.largest)
    limit = theory.stability_limit(case.plan.optimizer, M)
    if limit is None and case.plan.optimizer.preset.tuning != "line_search":
        # A user's own transformation: if it is plain gradient descent, its first step shows it.
        rate, limit = _plain_rate(case), 2 / M
    if limit is not None and rate > limit:
        return Advice(
            "learning rate too high",
            f"The learning rate {rate:.4g} is above the stability limit {limit:.4g}, "
            f"set by the Hessian's largest eigenvalue {M:.4g}.",
            f'Use a learning rate below {limit:.4g}, or "auto".',
        )
    return None


def _precision(case: Case) -> Advice | None:
    task, tol = case.task, float(case.plan.goal.tol)
    noise = norms(stop.noise(task, np.ones_like(task.start))[:, None] * task.scale[:, None])[0]
    if case.status != "precision_limit" and case.history.grad_norm[-1] > 10 * noise:
        return None
    single, kappa = task.z.dtype != np.float64, float(task.hessian.condition)
    if not single and kappa > 1e12:
        return None
    return Advice(
        f"{task.z.dtype}'s limit",
        f"The gradient is down to rounding noise. With a precision of {epsilon(task.z):.1g} and "
        f"a condition number of {kappa:.3g}, that cannot prove tol={tol:g}.",
        "Use float64 (jax.enable_x64), or a larger tol."
        if single
        else "Use a larger tol. For a polynomial, centre the inputs or lower the degree.",
    )


def _decay(case: Case) -> Advice | None:
    pull = float(_pull(case.plan.optimizer, np.ones_like(case.task.start)))
    settled = case.fall < 1.5 and (case.level or case.wandering)
    held_back = case.drift < pull / 5 and not case.wandering
    if not pull or not (settled or held_back):
        return None
    return Advice(
        "decoupled weight decay",
        f"Even at a gradient of 0, a step shrinks the weights by {pull:.2g} of their size, so the "
        f"run heads for another point. Lately they moved by {case.drift:.2g} a step, with the "
        f"gradient held at {case.history.grad_norm[-1]:.2g}.",
        "Set weight_decay=0, since lam is the penalty already.",
    )


def _noise(case: Case) -> Advice | None:
    late = np.diff(case.history.loss[case.history.step >= case.steps / 2])
    if not case.decays and (late < 0).all():  # a steady crawl, however slow, is no floor
        return None
    floor = f"The gradient has stopped falling, and moves around {case.history.grad_norm[-1]:.2g}."
    size = case.options.batch_size
    if size and case.task.sample and size < len(case.task.sample):
        if not (case.wandering or case.level) and not (case.decays and case.steps >= 500):
            return None
        return Advice(
            "minibatch noise floor",
            f"Batches of {size} of the {len(case.task.sample)} rows disagree even at the minimum. "
            f"The full gradient got down to {case.history.grad_norm[-1]:.2g}.",
            "Use a larger batch_size or none, or more steps with a decaying learning rate.",
        )
    linear = theory.stability_limit(case.plan.optimizer, 1.0) is not None
    if (
        linear
        or case.decays
        or case.plan.optimizer.schedule
        or case.plan.optimizer.preset.tuning == "line_search"
    ):
        return None
    if not (case.wandering or case.level) or case.fall > 2:
        return None
    if case.plan.optimizer.preset.tuning == "finished" and not _keeps_moving(case):
        return None
    return Advice(
        "noise floor of a constant learning rate",
        f"{floor} The steps do not shrink with it.",
        'Use a decaying schedule, or a named optimizer with learning_rate="auto".',
    )


def _conditioning(case: Case) -> Advice | None:
    kappa = float(case.task.hessian.condition)
    needed = kappa / 2 * math.log(1 / max(float(case.plan.goal.tol), 1e-12))
    if kappa < ILL_CONDITIONED or needed < case.steps:
        return None
    if kappa == math.inf:
        evidence = "The Hessian is singular to working precision (its condition number is beyond "
        evidence += (
            f"{0.5 / epsilon(case.task.z):.0e}), so no number of steps is sure to be enough."
        )
    else:
        evidence = f"The Hessian's condition number is {kappa:.2g}. Gradient descent would need "
        evidence += f"about {needed:.1e} steps, and momentum {needed / kappa**0.5:.1e}."
    also = '"diagonal", or at worst ' if case.options.precondition == "none" else ""
    return Advice("ill conditioning", evidence, f'Use precondition={also}"whiten".')


def _too_few_steps(case: Case) -> Advice | None:
    loss = case.history.loss
    falling = case.fall > 1.2 or loss[-1] < loss[len(loss) // 2]
    if case.status != "max_steps" or not falling:
        return None
    slope = case.history.grad_norm
    return Advice(
        "too few steps",
        f"After {case.steps:,} steps the run was still improving: the gradient had gone from "
        f"{slope[0]:.2g} to {slope[-1]:.2g}.",
        "Raise steps" + ("." if case.decays else ", or the learning rate if it is small."),
    )


_SHORT_OF_THE_ANSWER = [_precision, _decay, _noise, _conditioning, _too_few_steps]


def _keeps_moving(case: Case) -> bool:
    """A schedule that has decayed to nothing levels off too, but stands still."""
    coef = case.history.coef
    return bool(np.ptp(coef[-10:], axis=0).max() > 1e-9 * abs(coef[-1]).max())


def _plain_rate(case: Case) -> float:
    """η if the first two updates are both −η·gradient, else 0."""
    optimizer, u = case.plan.optimizer, jnp.zeros_like(case.task.start)
    once, memory = step(jnp.sum, optimizer.at(0), u, optimizer.init(u))
    twice, _ = step(lambda u: 3 * u.sum(), optimizer.at(0), once, memory)
    first, second = -float(once.mean()), float((once - twice).mean()) / 3
    return first if math.isclose(first, second, rel_tol=1e-5) else 0.0


@jax.jit
def _pull(optimizer: Optimizer, u: Array) -> Array:
    """By what share a step pulls the parameters towards 0 when the gradient is 0."""
    if bridge.searches_lines(memory := optimizer.init(u)):
        return jnp.zeros(())

    def rest(_: int, carry: tuple[Array, bridge.Memory]) -> tuple[Array, bridge.Memory]:
        return step(lambda v: 0 * v.sum() + 1, optimizer.at(0), *carry)

    moved = jax.lax.fori_loop(0, 20, rest, (u, memory))[0] - u
    inwards = -jnp.vdot(moved, u) / jnp.vdot(u, u)
    return jnp.where(inwards > 0.5 * jnp.linalg.norm(moved) / jnp.linalg.norm(u), inwards / 20, 0)

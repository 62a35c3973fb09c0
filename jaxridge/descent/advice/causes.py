"""Why a run missed. Each cause is named only on evidence, and otherwise the cause is "unknown"."""

from __future__ import annotations

import json
import math
from dataclasses import replace

import numpy as np

from jaxridge.descent import search, stop, theory
from jaxridge.descent.advice import evidence
from jaxridge.descent.advice.evidence import Case
from jaxridge.descent.planning import MIN_STEPS
from jaxridge.numerics.arrays import Array, epsilon, full_precision, nonzero, norms

ILL_CONDITIONED = 1e4  # from this κ, gradient descent gains under a digit in its least budget
SINGULAR = 1e12  # from this κ, a gradient at rounding level is the conditioning's fault
NOISY = 0.1  # the jitter from which noise, not the way still to go, makes up the error
NO_PROGRESS = 1.5  # a fall over a quarter of the run that is no progress
RELAPSE = 100  # a rise of the error that no overshoot of a momentum explains
SPENT = 1e-3  # of a schedule's peak, or of the way still to go: as good as nothing
FAR_BELOW = 10  # a rate this many times below the stability limit wastes most of its steps
MAX_ADVISED = 10**7  # steps, which take minutes
ENOUGH_STEPS = 100  # steps, in which any sound rate gets half of the way


class Advice(str):
    """A sentence for people, with its parts for programs. `options` are those to change."""

    cause: str
    evidence: str
    remedy: str
    options: dict[str, object]

    def __new__(cls, cause: str, evidence: str, remedy: str, /, **options: object) -> Advice:
        advice = super().__new__(cls, f"{cause}: {evidence} {remedy}")
        vars(advice).update(cause=cause, evidence=evidence, remedy=remedy, options=options)
        return advice

    def __getnewargs__(self) -> tuple:
        return self.cause, self.evidence, self.remedy


@full_precision
def diagnose(case: Case) -> Advice | None:
    if case.status in ("converged", "running"):
        return None
    if case.status == "invalid_input":
        found = "There is a NaN, an infinity, or a negative lam or weight."
        return Advice("invalid input", found, "Fix it.")
    rules = (
        [_not_finite, _momentum, _too_high, _climbing]
        if case.status == "diverged"
        else _SHORT_OF_THE_ANSWER
    )
    return next(filter(None, (rule(case) for rule in rules)), None) or Advice(
        "unknown",
        f"The run ended as {case.status!r} after {case.steps:,} steps, with a gradient of "
        f"{case.history.grad_norm[-1]:.2g} that began at {case.history.grad_norm[0]:.2g}.",
        'Look at its history, or compare it with "lbfgs".',
    )


def _with_defaults(case: Case, cause: str, found: str, remedy: str, **options: object) -> Advice:
    """A remedy must not just uncover the next fault, so it also hands back rate and steps."""
    given = case.options
    dense = isinstance(case.task.A, Array)
    if dense and given.precondition != "whiten" and case.task.hessian.condition >= ILL_CONDITIONED:
        options["precondition"] = "whiten"
    if not given.automatic:
        options["learning_rate"] = "auto"
    if given.schedule:
        options["schedule"] = None
    finished = case.plan.optimizer.preset.tuning == "finished"  # then its fault would only last
    if given.steps is not None and given.steps < MIN_STEPS and not finished:
        options.setdefault("steps", None)
    settings = ", ".join(f"{k}={v and json.dumps(v)}" for k, v in options.items())
    if options:
        remedy += f" Try {settings}."
    return Advice(cause, found, remedy, **options)


def _not_finite(case: Case) -> Advice | None:
    """A run that is thrown out by its rate climbs first."""
    if case.history.loss.max() > case.history.loss[0]:
        return None
    u, steps = evidence.replay(case.plan, case.task.start, case.steps)
    if steps == case.steps or not case.task.loss(np.asarray(u)) <= case.task.first_loss:
        return None
    found = f"Step {steps + 1:,} gave NaN or infinity, from a finite gradient and a loss no higher "
    found += "than the first."
    remedy = "Look for a root, a power or a division that the optimizer's settings make invalid."
    return Advice("an update that is not finite", found, remedy)


def _other_fixed_point(case: Case) -> Advice | None:
    """Unlike a spent schedule, it holds the run even if the optimizer starts afresh."""
    if case.plan.sampler or not (case.level and case.stride < SPENT and case.moved(0)):
        return None
    u = np.asarray(evidence.replay(case.plan, case.task.start, case.steps)[0])
    again = np.asarray(evidence.replay(case.plan, u, case.steps)[0])
    one_step = np.linalg.norm(stop.evaluate(case.task, u).gradient) / case.task.hessian.largest
    if not np.linalg.norm(again - u) < SPENT * min(one_step, np.linalg.norm(u - case.task.start)):
        return None
    found = f"The run stands still at a gradient of {case.history.grad_norm[-1]:.2g}, even if the "
    found += "optimizer is started again there."
    remedy = "Remove what projects, masks or freezes the parameters."
    return Advice("another fixed point", found, remedy)


def _too_high(case: Case) -> Advice | None:
    optimizer = case.plan.optimizer
    M = case.task.hessian.largest
    loss = case.history.loss
    rate = case.rates.max()
    limit = theory.stability_limit(optimizer, M)
    diverged = case.status == "diverged"  # a run from near the answer may not have, so far
    if optimizer.preset.tuning == "line_search" or not (
        diverged or (limit and not optimizer.schedule.varies)
    ):
        return None
    if limit is None:
        first, second = evidence.first_rates(optimizer, case.task.start)
        if first < 0:  # it goes uphill at any rate
            return None
        if first and math.isclose(first, second, rel_tol=1e-5):
            rate = first
            limit = 2 / M
    if limit is not None and rate > limit:
        found = (
            f"The learning rate {rate:.4g} is above the stability limit {limit:.4g}, "
            f"set by the Hessian's largest eigenvalue {M:.4g}."
        )
        return _with_defaults(
            case, "learning rate too high", found, f"Use a rate below {limit:.4g}."
        )
    if not diverged or (limit is not None and case.plan.sampler is None):
        return None
    found = f"The steps overshoot: the loss rose from {loss[0]:.2g} to {loss[-1]:.2g}."
    if case.plan.sampler:
        found += " Small batches need a lower rate than all the rows do."
    return _with_defaults(case, "learning rate too high", found, "Lower the rate.")


def _momentum(case: Case) -> Advice | None:
    optimizer = case.plan.optimizer
    hessian = case.task.hessian
    beta = (theory.momentum(optimizer) or [0])[0]
    best = theory.polyak_momentum(float(hessian.working_condition))
    if beta >= 1:
        found = f"A momentum of {beta:.4g} forgets no past gradient, so no rate can settle it."
        return Advice("momentum too high", found, "Use a momentum below 1.")
    if (
        case.status == "diverged"
        or case.plan.sampler
        or not theory.underdamped(optimizer, hessian.least)
    ):
        return None
    if not best ** (case.steps / 4) < _tol(case) < beta ** (case.steps / 2):
        return None
    found = (
        f"With a momentum of {beta:.4g} the run swings about the answer in every direction, and a "
        "higher rate would not damp it faster."
    )
    steps = _steps_for(case, theory.predicted_rate(case.plan, hessian))
    remedy = f'Lower it: "momentum" with learning_rate="auto" takes {best:.3g}.'
    if steps > MAX_ADVISED:
        return Advice("momentum too high", found, remedy)
    return Advice("momentum too high", found, f"{remedy} Or take {steps:,} steps.", steps=steps)


def _climbing(case: Case) -> Advice | None:
    """A stable momentum climbs at first, and may be stopped before it has come down."""
    rate = theory.predicted_rate(case.plan, case.task.hessian)
    if rate is None or rate > 1 + SPENT:
        return None
    return _conditioning(case) or _too_few_steps(replace(case, status="max_steps"))


def _not_unique(case: Case) -> Advice | None:
    slope = case.history.grad_norm
    astray = slope[-1] <= SPENT * slope[0] if case.unseen is None else case.unseen > NOISY
    if case.unique or case.task.hessian.smallest > 0 or not astray:
        return None
    found = (
        f"The gradient is {slope[-1]:.2g}, but at lam 0 many coefficients fit these rows "
        "equally well. The closed form takes the shortest, and training heads for another."
    )
    remedy = "Use a lam above 0, or whiten, which keeps training among the shortest."
    return _with_defaults(case, "the minimiser is not unique", found, remedy)


def _precision(case: Case) -> Advice | None:
    task = case.task
    tol = float(case.plan.goal.tol)
    noise = norms(stop.noise(task, np.ones_like(task.start))[:, None] * task.scale[:, None])[0]
    if case.status != "precision_limit" and case.history.grad_norm[-1] > 10 * noise:
        return None
    single = task.z.dtype != np.float64
    kappa = float(task.hessian.condition)
    if not single and kappa > SINGULAR:
        return None
    return Advice(
        f"{task.z.dtype}'s limit",
        f"The gradient is down to rounding noise. With a precision of {epsilon(task.z):.1g} and "
        f"a condition number of {kappa:.3g}, that cannot prove tol={tol:g}.",
        "Use float64 (jax.enable_x64), or a larger tol."
        if single
        else "Use a larger tol. For a polynomial, centre the inputs or lower the degree.",
    )


def _ran_out(case: Case) -> Advice | None:
    optimizer = case.plan.optimizer
    step, _, _, coef, *_ = case.history
    if optimizer.preset.tuning == "finished":  # its schedule is hidden, but w shows it
        gap = np.linalg.norm((coef - coef[-1]).reshape(len(coef), -1), axis=1)
        alive = (gap > SPENT * gap.max()) & (case.level and case.stride < SPENT)
    elif case.options.automatic and not callable(case.options.schedule):
        return None  # it lasts as long as its run, or as each round of a radius
    else:
        alive = case.rates > SPENT * case.rates.max()
    last = int(step[alive].max(initial=-1))
    by_design = optimizer.schedule.decays and case.steps <= np.asarray(optimizer.schedule.steps)
    if by_design or not 0 <= last < 0.9 * case.steps:
        return None
    if case.moved((last + 1) / case.steps) > NOISY * case.moved(0):  # a later round began it again
        return None
    found = (
        f"The schedule was spent by step {last + 1:,} of {case.steps:,}, and w then stood still."
    )
    return _with_defaults(
        case, "the learning rate ran out", found, "Make the schedule last longer."
    )


def _weight_decay(case: Case) -> Advice | None:
    if theory.momentum(case.plan.optimizer):
        return None
    decay = float(evidence.weight_decay(case.plan.optimizer, np.ones_like(case.task.start)))
    drift = (
        case.moved(0.5) / nonzero(np.linalg.norm(case.history.coef[-1])) / max(case.steps / 2, 1)
    )
    if not decay or not (
        drift < decay / 5 or (case.fall < NO_PROGRESS and case.level and not _steady(case))
    ):
        return None
    return Advice(
        "decoupled weight decay",
        f"Even at a gradient of 0, a step shrinks the weights by {decay:.2g} of their size, so the "
        f"run heads for another point. Lately they moved by {drift:.2g} a step, with the "
        f"gradient held at {case.history.grad_norm[-1]:.2g}.",
        "Set weight_decay=0, since lam is the penalty already.",
    )


def _batch_noise(case: Case) -> Advice | None:
    sampler = case.plan.sampler
    optimizer = case.plan.optimizer
    if sampler is None or (sampler.size == sampler.n_rows and not sampler.iid):
        return None
    # A falling rate freezes the noise in, so it shows only earlier. An average hides it always.
    jitter = max(case.jitter(0.5), case.jitter(1 / 8, 1 / 4) if optimizer.schedule.varies else 0)
    if jitter < (NOISY / 10 if case.options.average else NOISY):
        return None
    rows = "fresh rows" if case.task.is_population else f"of the {sampler.n_rows:,} rows"
    found = (
        f"Batches of {sampler.size} {rows} disagree even at the minimum. "
        f"The full gradient got down to {case.history.grad_norm[-1]:.2g}."
    )
    remedy = (
        "Larger batches, or more steps with a decaying rate or an average, lower the floor "
        "slowly. Only the full gradient removes it."
    )
    return _with_defaults(case, "minibatch noise floor", found, remedy, batch_size=None)


def _constant_rate(case: Case) -> Advice | None:
    optimizer = case.plan.optimizer
    if (
        theory.momentum(optimizer)
        or optimizer.preset.full_batch
        or case.rates[-1] < case.rates.max() / FAR_BELOW
    ):
        return None
    best = np.minimum.accumulate(case.distance)
    if (case.distance > RELAPSE * best)[case.during(0.5)].any():
        at = case.distance.argmin()
        found = (
            f"The gradient was {case.history.grad_norm[at]:.2g} at step {case.history.step[at]:,}, "
            f"but the run was thrown out again, and ended at {case.history.grad_norm[-1]:.2g}."
        )
    elif (
        case.fall < NO_PROGRESS
        and case.steps >= ENOUGH_STEPS
        and case.stride
        and (case.stride > NOISY or (case.level and not _steady(case)))
    ):
        found = f"The gradient has stopped falling, at about {case.history.grad_norm[-1]:.2g}."
    else:
        return None
    found += " The steps do not shrink with it."
    return _with_defaults(
        case, "noise floor of a constant learning rate", found, "Let the rate decay."
    )


def _too_low(case: Case) -> Advice | None:
    optimizer = case.plan.optimizer
    rate = case.rates.max()
    left = case.distance[-1] / nonzero(case.distance[0])
    if limit := theory.stability_limit(optimizer, case.task.hessian.largest):
        # Batches have good reason to keep well below the limit, so long as they get somewhere.
        low = rate < limit / FAR_BELOW ** (2 if case.plan.sampler and left < 0.5 else 1)
        low = low and not theory.underdamped(optimizer, case.task.hessian.least)
    elif optimizer.preset.tuning == "finished":
        low = left > 0.5 and case.steps >= ENOUGH_STEPS and _steady(case)
    else:
        low = rate < search.span(case.task, optimizer, case.options)[0]
    if not low or (optimizer.schedule.varies and case.options.automatic) or not case.steps:
        return None
    found = f"In {case.steps:,} steps the coefficients have " + (
        f"hardly moved: {min(left, 1):.0%} of the way is left." if left > 0.5 else "only crept on."
    )
    found += f" Its rate is {rate:.4g}, and the full gradient allows {limit:.4g}." if limit else ""
    if limit and case.plan.sampler:
        found += " Small batches allow less."
    return _with_defaults(case, "learning rate too low", found, "Raise the rate.")


def _conditioning(case: Case) -> Advice | None:
    kappa, floor = case.condition
    needed = kappa / 2 * math.log(1 / _tol(case))
    if kappa < ILL_CONDITIONED or needed < case.steps:
        return None
    if kappa == math.inf:
        found = "The Hessian is singular to working precision (its condition number is beyond "
        found += f"{0.5 / epsilon(case.task.z):.0e}), so no number of steps is sure to be enough."
    else:
        number = f"at least {kappa:.2g}" if floor else f"{kappa:.2g}"
        found = f"The Hessian's condition number is {number}. At that, "
        found += f"gradient descent needs about {needed:.1e} steps, and momentum "
        found += f"{needed / kappa**0.5:.1e}."
    remedy = 'Precondition more strongly, raise lam, or use "cg".'
    if case.options.precondition == "none":
        remedy += ' "diagonal" may be enough.'
    return _with_defaults(case, "ill conditioning", found, remedy)


def _too_few_steps(case: Case) -> Advice | None:
    loss = case.history.loss
    slope = case.history.grad_norm
    optimizer = case.plan.optimizer
    rate = theory.predicted_rate(case.plan, case.task.hessian)
    if case.status != "max_steps" or not (case.steps == 0 or loss.min() < loss[0] or rate):
        return None
    found = f"In {case.steps:,} steps the gradient went from {slope[0]:.2g} to {slope[-1]:.2g}."
    if (steps := _steps_for(case, rate)) > MAX_ADVISED:
        found += " At this pace, no practical number would reach tol."
        return _with_defaults(case, "too few steps", found, "Precondition, or raise the rate.")
    if (optimizer.schedule.varies or case.plan.sampler) and not case.options.automatic:
        remedy = "Raise steps, with a rate that decays over all of them."
        return _with_defaults(case, "too few steps", found, remedy, steps=steps)
    if case.options.average and case.plan.sampler is None:
        remedy = f"Raise steps to {steps:,}, and set average=False: without noise, it only lags."
        return Advice("too few steps", found, remedy, steps=steps, average=False)
    return Advice("too few steps", found, f"Raise steps to {steps:,}.", steps=steps)


_SHORT_OF_THE_ANSWER = [
    *(_too_high, _not_unique, _precision, _momentum, _weight_decay, _other_fixed_point),
    *(_ran_out, _batch_noise, _constant_rate, _too_low, _conditioning, _too_few_steps),
]


def _tol(case: Case) -> float:
    return max(float(case.plan.goal.tol), 1 / SINGULAR)


def _steps_for(case: Case, rate: float | None) -> int:
    """Enough steps, if each shrinks the error by `rate`."""
    if rate is not None and 0 < rate < 1:  # twice theory's count, which covers the proof of tol
        steps = 2 * math.log(_tol(case)) / math.log(rate)
    else:
        steps = max(10 * case.steps, MIN_STEPS)
    return int(float(f"{max(steps, 2 * case.steps):.1e}"))


def _steady(case: Case) -> bool:
    """w keeps its pace and its direction, as it does when far from any floor."""
    return case.moved(0.5) > case.moved(0, 0.5) / 10 and case.jitter(0.5) < NOISY

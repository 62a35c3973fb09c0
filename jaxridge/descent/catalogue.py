"""Every optax optimizer by name, with defaults under which its fixed point is our minimum.

To add a name, add a line to `PRESETS`. The tests run every name in that table.
"""

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import optax
from optax import GradientTransformation as Transformation
from optax import contrib

from jaxridge.descent import baselines
from jaxridge.numerics.arrays import Array, Scalar
from jaxridge.support import checks

# How "auto" finds the rate: from the Hessian (the first three), by a search, or not at all. The
# last three need none: they adapt their own from 1, search along a line, or were given one.
Tuning: TypeAlias = Literal[
    "gradient", "momentum", "chebyshev", "search", "parameter_free", "line_search", "finished"
]


@dataclass(frozen=True)
class Preset:
    """An optimizer, and the protocol under which it was published."""

    build: Callable[..., Transformation]  # (learning rate, **hyperparameters) → transformation
    defaults: Mapping[str, object] = field(default_factory=dict)
    tuning: Tuning = "search"
    scale: float = 1.0  # of the rates worth searching, next to Adam's
    scheduled: bool = True  # its rate falls along the run, unless the user says otherwise
    matrix: bool = False  # it needs several targets, and sees the intercept apart from their matrix
    state: type | None = None  # a user's function whose state holds this gets the same protocol
    note: str = ""  # how `build` differs from optax's function of this name

    def departures(self, given: Iterable[str]) -> list[str]:
        """From optax's defaults, where they change the steps and the user has not chosen."""
        unseen = (*given, *SMOOTH, "adam_eps_root", "momentum", "nesterov")
        changed = [f"{key}={value!r}" for key, value in self.defaults.items() if key not in unseen]
        return [*changed, self.note] if self.note else changed

    @property
    def full_batch(self) -> bool:
        return self.tuning in ("line_search", "chebyshev")


def _lookahead(rate: Scalar, sync_period: int = 5, slow_step_size: float = 0.5) -> Transformation:
    return optax.lookahead(optax.adam(rate, **SMOOTH), sync_period, slow_step_size)


def _sam(rate: Scalar, rho: float) -> Transformation:
    # A fixed perturbation would circle the minimum for ever, so it shrinks with the rate.
    ascent = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(rho * rate))
    return contrib.sam(optax.sgd(rate, momentum=0.9), ascent, opaque_mode=True)


def _mechanize(rate: Scalar, weight_decay: float, s_init: float = 1e-6) -> Transformation:
    return contrib.mechanize(optax.adam(rate, **SMOOTH), weight_decay=weight_decay, s_init=s_init)


def _radam(
    rate: Scalar,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    threshold: float = 5.0,
    nesterov: bool = False,
) -> Transformation:
    """optax's own takes an unused root of a negative number, which makes its derivatives NaN."""
    rectified, early = (
        optax.radam(rate, b1, each, eps, eps_root, threshold, nesterov=nesterov)
        for each in (b2, 0.0)
    )

    def update(g: Array, state: tuple, u: Array | None = None) -> tuple[Array, optax.OptState]:
        t = state[0].count + 1
        rho = 2 / (1 - b2) - 1 - 2 * t * b2**t / (1 - b2**t)
        late = rho >= threshold
        move, _ = jax.lax.cond(late, rectified.update, early.update, g, state)
        return move, rectified.update(g, state)[1]

    return Transformation(rectified.init, update)  # type: ignore[arg-type]


def _smoothed(build: Callable[..., Transformation], squares: str) -> Callable[..., Transformation]:
    """For one that takes a root of its state's `squares`, and has no `eps_root`.

    They start just above 0, and a gradient of exactly 0 passes no derivative into them.
    """

    @functools.wraps(build)
    def wrapped(*args: object, **kwargs: object) -> Transformation:
        inner = optax.with_extra_args_support(build(*args, **kwargs))

        def init(u: Array) -> optax.OptState:
            return optax.tree.set(
                inner.init(u), **{squares: optax.tree.full_like(u, SMOOTH["eps_root"])}
            )

        def update(g: Array, state: optax.OptState, u: Array, **extra: object) -> tuple:
            return inner.update(jnp.where(g == 0, 0, g), state, u, **extra)

        return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]

    return wrapped


_parameter_free = functools.partial(Preset, tuning="parameter_free")

NO_DECAY = {"weight_decay": 0.0}  # decoupled decay has another fixed point
SMOOTH = {"eps_root": 1e-30}  # √v has no derivative at 0

PRESETS: dict[str, Preset] = {
    "sgd": Preset(optax.sgd, tuning="gradient"),
    "momentum": Preset(optax.sgd, {"momentum": 0.9}, tuning="momentum"),
    "nesterov": Preset(optax.sgd, {"momentum": 0.9, "nesterov": True}),
    "lbfgs": Preset(optax.lbfgs, tuning="line_search"),
    "cg": Preset(baselines.cg, tuning="line_search"),
    "chebyshev": Preset(baselines.chebyshev, tuning="chebyshev"),
    "adabelief": Preset(optax.adabelief),
    "adadelta": Preset(optax.adadelta, scale=100),
    "adafactor": Preset(optax.adafactor, {"multiply_by_parameter_scale": False}),
    "adagrad": Preset(optax.adagrad, scale=10),
    "adam": Preset(optax.adam, SMOOTH),
    "adamax": Preset(optax.adamax),
    "adamaxw": Preset(optax.adamaxw, NO_DECAY),
    "adamw": Preset(optax.adamw, NO_DECAY | SMOOTH),
    "adan": Preset(optax.adan),
    "amsgrad": Preset(optax.amsgrad, SMOOTH),
    "fromage": Preset(optax.fromage),
    "lamb": Preset(optax.lamb, SMOOTH),
    "lars": Preset(optax.lars, {"trust_coefficient": 0.1}),
    "lion": Preset(optax.lion, NO_DECAY, scale=0.1),
    "nadam": Preset(optax.nadam, SMOOTH),
    "nadamw": Preset(optax.nadamw, NO_DECAY | SMOOTH),
    "noisy_sgd": Preset(optax.noisy_sgd, {"gamma": 6.0}),  # so that the noise fades in time
    "novograd": Preset(optax.novograd, SMOOTH),
    "optimistic_adam_v2": Preset(optax.optimistic_adam_v2, SMOOTH),
    "optimistic_gradient_descent": Preset(optax.optimistic_gradient_descent),
    "polyak_sgd": Preset(optax.polyak_sgd),
    "radam": Preset(_radam, SMOOTH),
    "rmsprop": Preset(optax.rmsprop),
    "rprop": Preset(optax.rprop, {"min_step_size": 1e-15}),
    "sign_sgd": Preset(optax.sign_sgd, scale=0.1),
    "signum": Preset(optax.signum, scale=0.1),
    "sm3": Preset(optax.sm3, scale=10),
    "yogi": Preset(optax.yogi),
    "acprop": Preset(contrib.acprop),
    "ademamix": Preset(contrib.ademamix, SMOOTH),
    "adopt": Preset(_smoothed(contrib.adopt, "nu")),
    "cocob": _parameter_free(contrib.cocob, state=contrib.COCOBState, scheduled=False),
    "dadapt_adamw": _parameter_free(
        _smoothed(contrib.dadapt_adamw, "exp_avg_sq"), state=contrib.DAdaptAdamWState
    ),
    "dog": _parameter_free(contrib.dog, state=contrib.DoGState, scheduled=False),
    "dowg": _parameter_free(contrib.dowg, state=contrib.DoWGState, scheduled=False),
    "galore": Preset(contrib.galore, matrix=True, state=contrib.GaLoreState),
    "lookahead": Preset(_lookahead, note="adam inside"),
    "madgrad": Preset(_smoothed(contrib.madgrad, "grad_sum_sq")),
    "mechanize": _parameter_free(
        _mechanize, NO_DECAY, state=contrib.MechanicState, note="adam inside"
    ),
    "momo": Preset(contrib.momo, scale=10),
    "momo_adam": Preset(_smoothed(contrib.momo_adam, "exp_avg_sq")),
    "muon": Preset(
        contrib.muon, {"adam_eps_root": SMOOTH["eps_root"]}, matrix=True, state=contrib.MuonState
    ),
    "prodigy": _parameter_free(
        _smoothed(contrib.prodigy, "exp_avg_sq"), state=contrib.ProdigyState
    ),
    "sam": Preset(
        _sam, {"rho": 0.01}, note="momentum 0.9 after a clipped ascent of rho times the rate"
    ),
    "schedule_free_adamw": Preset(
        _smoothed(contrib.schedule_free_adamw, "nu"),
        scheduled=False,
        state=contrib.ScheduleFreeState,
    ),
    "schedule_free_sgd": Preset(contrib.schedule_free_sgd, scheduled=False),
    "simplified_ademamix": Preset(contrib.simplified_ademamix, SMOOTH, scale=0.01),
    "sophia": Preset(contrib.sophia, NO_DECAY),
}

OPTIMIZERS = tuple(sorted(name for name, preset in PRESETS.items() if not preset.matrix))
REFUSED = {
    "dpsgd": "it needs a gradient for each example, and would silently clip the wrong thing",
}


def parse(spec: str) -> tuple[str, dict[str, object]]:
    """ "adam:b1=0.8:b2=0.99" → ("adam", {"b1": 0.8, "b2": 0.99})."""
    name, *settings = (part.strip() for part in spec.split(":"))
    if name in REFUSED:
        raise refusal(name)
    checks.known("optimizer", [name], sorted(PRESETS))
    pairs = [setting.partition("=")[::2] for setting in settings]
    return name, {key: _literal(key, text) for key, text in pairs}


def refusal(name: str) -> ValueError:
    return ValueError(f"The optimizer {name!r} does not apply here: {REFUSED[name]}.")


def _literal(key: str, text: str) -> object:
    try:
        value = ast.literal_eval(text)
        hash(value)
    except (ValueError, SyntaxError, TypeError):
        raise ValueError(
            f"Write {key}=VALUE with a number, True, False, None or a quoted string, not {text!r}."
        ) from None
    return value

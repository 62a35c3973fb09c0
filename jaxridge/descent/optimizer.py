"""A user's optimizer, split into what compiled code depends on and the numbers that it traces."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge.descent import bridge, catalogue
from jaxridge.descent.options import Options
from jaxridge.descent.schedule import Schedule, read_decay
from jaxridge.descent.seeds import Seed, has_keys
from jaxridge.numerics.arrays import STATIC, Array, Scalar, full_precision, namespace
from jaxridge.support import checks

Finished: TypeAlias = optax.GradientTransformation | optax.MultiSteps
# A name, a function of the learning rate, or a transformation that has its rate already.
OptimizerLike: TypeAlias = str | Callable[..., Finished] | Finished
Pairs: TypeAlias = tuple[tuple[str, object], ...]

BRANCHES = (
    "It branches on its learning rate, which must then be a number with no schedule. "
    "optax.warmup_cosine_decay_schedule branches on its peak: give it a peak of 1, and multiply "
    "it by the rate, as in lambda t: rate * schedule(t)."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Optimizer:
    """`of` reads a user's choice, and `for_unknowns` prepares it for one problem."""

    source: OptimizerLike = field(metadata=STATIC)
    fixed: Pairs = field(default=(), metadata=STATIC)  # hyperparameters that set a shape or branch
    fixed_rate: float | None = field(default=None, metadata=STATIC)  # if it sets a branch too
    apart: bool = field(default=False, metadata=STATIC)  # the intercept is kept out of the matrix
    kin: str | None = field(default=None, metadata=STATIC)  # whose protocol a function gets
    traced: dict[str, Scalar] = field(default_factory=dict)  # the other hyperparameters
    rate: Scalar | None = None  # the peak; None until it is tuned
    schedule: Schedule = field(default_factory=Schedule)
    seed: Seed | None = None  # which the engine gives it

    @staticmethod
    def of(given: OptimizerLike, options: Options, more: Mapping[str, object] = {}) -> Optimizer:
        """`more` holds hyperparameters beside those in a name such as "adam:b1=0.8"."""
        if not (isinstance(given, str) or callable(given) or bridge.is_transformation(given)):
            raise ValueError(
                "An optimizer is a name, a function from a learning rate to an optax "
                f"transformation, or a transformation, not {given!r}."
            )
        source, values = catalogue.parse(given) if isinstance(given, str) else (given, {})
        rate, schedule = _peak_and_schedule(options)
        optimizer = Optimizer(source, rate=rate, schedule=schedule)
        preset = optimizer.preset
        if preset.tuning == "finished" and (options.schedule or not options.automatic):
            raise ValueError(
                "A finished transformation has its own learning rate. To set, schedule or sweep "
                "one, pass a name or a function of the rate, such as optax.adam."
            )
        if preset.full_batch and options.batch_size:
            raise ValueError(f"{source} needs the full gradient, so it takes no batch_size.")
        if preset.tuning == "line_search" and options.average:
            raise ValueError(f"{source} goes downhill at every step, so average would only lag.")
        return optimizer.with_hyperparameters({**values, **more})

    def with_hyperparameters(self, values: Mapping[str, object]) -> Optimizer:
        """With these hyperparameters too."""
        if not values:
            return self
        accepted = list(inspect.signature(self.preset.build).parameters.values())[1:]
        if all(each.kind != each.VAR_KEYWORD for each in accepted):
            kind = f"hyperparameter of {self.family}"
            checks.known(kind, values, [each.name for each in accepted])
        return replace(self, fixed=tuple({**self.hyperparameters, **values}.items()), traced={})

    def for_unknowns(self, features: int, targets: int, intercept: bool) -> Optimizer:
        """Trace every number that can be traced. Only trying shows which those are.

        With `intercept`, the unknowns have a last row for it.
        """
        values = self.hyperparameters
        rows = features + intercept
        shape = (rows,) if targets == 1 else (rows, targets)
        plain = self
        if callable(self.source):
            plain = replace(self, kin=_kin(self.source, tuple(values.items()), shape))
        if plain.preset.matrix and targets == 1:
            raise ValueError(
                f"{self.family} works on a matrix of coefficients, so it needs several targets at "
                "one lam."
            )
        plain = replace(plain, apart=plain.preset.matrix and intercept)
        if isinstance(self.source, str) and not values:
            return plain

        def tracing(keys: list[str], fixed_rate: float | None = None) -> Optimizer:
            fixed = tuple(pair for pair in values.items() if pair[0] not in keys)
            traced = {key: values[key] for key in keys}
            return replace(plain, fixed=fixed, fixed_rate=fixed_rate, traced=traced)

        def failure(optimizer: Optimizer) -> str | None:
            unscheduled = replace(optimizer, rate=1.0, schedule=Schedule())
            return _failure(jax.tree.structure(unscheduled), shape, intercept)

        keys = [key for key, value in values.items() if _numeric(value) and key != "key"]
        if not failure(tracing(keys)):
            return tracing(keys)
        constant = isinstance(self.rate, float) and not self.schedule.varies
        fixed_rate = float(np.asarray(self.rate)) if constant and failure(tracing([])) else None
        optimizer = tracing([k for k in keys if not failure(tracing([k], fixed_rate))], fixed_rate)
        if why := failure(optimizer):
            raise ValueError(f"The optimizer {self.name} does not work. {why}")
        return optimizer

    @property
    def preset(self) -> catalogue.Preset:
        if isinstance(self.source, str):
            return catalogue.PRESETS[self.source]
        if callable(self.source):
            like = catalogue.PRESETS[self.kin or "adam"]
            return replace(like, build=self.source, defaults={}, note="")
        return catalogue.Preset(lambda _: self.source, tuning="finished")

    @property
    def hyperparameters(self) -> dict:
        """Those that were given or tuned."""
        return {**dict(self.fixed), **self.traced}

    @property
    def family(self) -> str:
        """The name without its hyperparameters."""
        name = self.source if isinstance(self.source, str) else getattr(self.source, "__name__", "")
        return name if name.isidentifier() else "custom"

    @property
    def name(self) -> str:
        shown = self.hyperparameters if isinstance(self.source, str) else {}
        return ":".join([self.family, *(f"{key}={value!r}" for key, value in shown.items())])

    @property
    def argument(self) -> OptimizerLike:
        """What a user would pass to get this optimizer again."""
        if callable(self.source) and self.hyperparameters:
            return functools.partial(self.source, **self.hyperparameters)
        return self.name if isinstance(self.source, str) else self.source

    @property
    def learning_rate(self) -> Scalar | str | optax.Schedule:
        """The option that gives this rate again, once it is tuned."""
        if self.preset.tuning == "finished" or self.rate is None:
            return "auto"
        if self.schedule.decays:
            return f"decay:{self.rate!r}:{self.schedule.steps:.0f}"
        return self.schedule.own or self.rate

    def rate_at(self, t: Array | int) -> Array:
        peak = namespace(self.rate, t).asarray(self.rate)
        return peak * self.schedule.at(t).astype(peak.dtype)

    def is_random(self, u: Array) -> bool:
        return _takes_key(self.preset.build) or has_keys(jax.eval_shape(self.init, u))

    def init(self, u: Array) -> bridge.OptimizerState:
        state = bridge.init(self._build(self.rate), u)
        if self.seed is None or _takes_key(self.preset.build):
            return state
        return self.seed.folded_into(state)

    def at(self, t: Array | int) -> bridge.Built:
        """Transformations are stateless closures, so traced numbers can build one at each step."""
        return bridge.Built(self._build(self.rate_at(t)), self._build(self.rate))

    def _build(self, rate: Scalar | None) -> optax.GradientTransformation:
        build = self.preset.build
        values = {**self.preset.defaults, **self.hyperparameters}
        if _takes_key(build):
            given = values.get("key", getattr(build, "keywords", {}).get("key"))
            values["key"] = (self.seed or Seed()).key(given)
        built = build(self.fixed_rate or rate, **values)
        if not bridge.is_transformation(built):
            raise ValueError(f"The optimizer returned {built!r}, not a transformation.")
        return bridge.with_intercept_apart(built) if self.apart else built


def _peak_and_schedule(options: Options) -> tuple[Scalar | None, Schedule]:
    rate = options.learning_rate
    if callable(rate):
        return 1.0, Schedule(own=rate)
    if isinstance(rate, str) and not options.automatic:
        peak, steps = read_decay(rate)
        return peak, Schedule(steps=steps)
    # Beside a minibatch step, even the exponential of the default would take time.
    shape = options.schedule or ("constant" if options.batch_size else None)
    schedule = Schedule(shape, steps=None) if shape else Schedule()
    return None if isinstance(rate, str) else rate, schedule


def _takes_key(build: Callable) -> bool:
    return "key" in inspect.signature(build).parameters


@functools.lru_cache(maxsize=256)
def _kin(source: Callable, fixed: Pairs, shape: tuple[int, ...]) -> str | None:
    try:
        return bridge.kin(jax.eval_shape(Optimizer(source, fixed, rate=1.0).init, np.ones(shape)))
    except Exception:  # `_failure` says why
        return None


def _numeric(value: object) -> bool:
    return np.asarray(jax.tree.leaves(value) or None).dtype.kind in "if"


@functools.lru_cache(maxsize=256)
@full_precision
def _failure(
    structure: jax.tree_util.PyTreeDef, shape: tuple[int, ...], intercept: bool
) -> str | None:
    """optax checks few of its arguments, so a bad one would fail deep inside the loop."""

    def one_step(u: Array) -> object:
        optimizer = structure.unflatten([u.sum()] * structure.num_leaves)
        slope = bridge.Slope.made_up(jnp.sum, u.sum(), jnp.ones_like(u))
        return bridge.update(optimizer.at(0), u, optimizer.init(u), slope)

    try:  # some types, such as a seed's, are checked only when the code is lowered
        jax.jit(one_step).lower(np.ones(shape))
    except jax.errors.ConcretizationTypeError:
        return BRANCHES
    except Exception as error:
        last = ", with the intercept last" if intercept else ""
        return (
            f"Its parameters are one array of shape {shape}{last}, and not Params or another "
            f"pytree. The error was: {str(error) or repr(error)}"
        )
    return None

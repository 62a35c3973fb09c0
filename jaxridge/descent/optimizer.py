"""A user's optimizer, split into what compiled code depends on and the numbers that it traces."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxridge.descent import bridge, catalogue
from jaxridge.descent.options import Options, read_decay
from jaxridge.descent.step import step
from jaxridge.numerics.arrays import STATIC, Array, Scalar, namespace
from jaxridge.support import checks

Finished: TypeAlias = optax.GradientTransformation | optax.MultiSteps
# A name, a function of the learning rate, or a transformation that has its rate already.
OptimizerLike: TypeAlias = str | Callable[..., Finished] | Finished
Pairs: TypeAlias = tuple[tuple[str, object], ...]

FLAT = 0.25  # the share of a decaying run before its rate starts to fall
FALL = 1e-8  # what the rate has fallen by at the end: far enough for Adam's jitter to be below tol


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Optimizer:
    source: OptimizerLike = field(metadata=STATIC)
    fixed: Pairs = field(default=(), metadata=STATIC)  # those that set a shape or a branch
    schedule: optax.Schedule | None = field(default=None, metadata=STATIC)
    fixed_rate: float | None = field(default=None, metadata=STATIC)  # if it sets a branch too
    traced: dict[str, Scalar] = field(default_factory=dict)  # the other hyperparameters
    rate: Scalar | None = None  # None until it is tuned
    decay_steps: Scalar = math.inf  # over which the rate falls; a constant rate never does

    @staticmethod
    def of(given: OptimizerLike, options: Options, more: Mapping[str, object] = {}) -> Optimizer:
        """`more` holds hyperparameters beside those in a name such as "adam:b1=0.8"."""
        if not (isinstance(given, str) or callable(given) or bridge.is_transformation(given)):
            raise ValueError(
                "An optimizer is a name, a function from a learning rate to an optax "
                f"transformation, or a transformation, not {given!r}."
            )
        source, values = catalogue.parse(given) if isinstance(given, str) else (given, {})
        preset, rate = Optimizer(source).preset, options.learning_rate
        if preset.tuning == "finished" and not options.automatic:
            raise ValueError(
                "A finished transformation has its own learning rate. To set or sweep one, "
                "pass a name or a function of the rate, such as optax.adam."
            )
        if preset.full_batch and options.batch_size:
            raise ValueError(f"{source} needs the full gradient, so it takes no batch_size.")
        if preset.tuning == "line_search" and options.average:
            raise ValueError(f"{source} goes downhill at every step, so average would only lag.")
        optimizer = _divide(source, {**values, **more}, rate if isinstance(rate, float) else None)
        if callable(rate):
            return replace(optimizer, schedule=rate, rate=1.0)
        if not isinstance(rate, str):
            return replace(optimizer, rate=rate)
        peak, steps = (None, math.inf) if options.automatic else read_decay(rate)
        return replace(optimizer, rate=peak, decay_steps=steps)

    @property
    def preset(self) -> catalogue.Preset:
        if isinstance(self.source, str):
            return catalogue.PRESETS[self.source]
        if callable(self.source):
            return catalogue.Preset(self.source)
        return catalogue.Preset(lambda _: self.source, tuning="finished")

    @property
    def hyperparameters(self) -> dict:
        """Those that were given or tuned."""
        return {**dict(self.fixed), **self.traced}

    @property
    def name(self) -> str:
        if isinstance(self.source, str):
            return ":".join([self.source, *(f"{k}={v!r}" for k, v in self.hyperparameters.items())])
        name = getattr(self.source, "__name__", "")
        return name if name.isidentifier() else "custom"

    @property
    def decays(self) -> bool:
        return bool(self.decay_steps < math.inf)

    @property
    def learning_rate(self) -> Scalar | str | optax.Schedule:
        """The option that gives this rate again, once it is tuned."""
        if self.preset.tuning == "finished" or self.rate is None:
            return "auto"
        decay = f"decay:{self.rate!r}:{self.decay_steps:.0f}" if self.decays else None
        return self.schedule or decay or self.rate

    @property
    def varies(self) -> bool:
        return self.schedule is not None or self.decays

    def rate_at(self, t: Array | int) -> Array:
        xp = namespace(self.rate, t)
        peak = xp.asarray(self.rate)
        if self.schedule is not None:
            return jnp.asarray(self.schedule(t), peak.dtype)
        late = xp.maximum(xp.asarray(t, peak.dtype) / self.decay_steps - FLAT, 0)
        return peak * xp.exp(math.log(FALL) / (1 - FLAT) * late)

    def init(self, u: Array) -> bridge.Memory:
        return bridge.adapt(self._build(self.rate)).init(u)

    def at(self, t: Array | int) -> optax.GradientTransformationExtraArgs:
        """Transformations are stateless closures, so traced numbers can build one at each step."""
        rate, finished = self.rate_at(t), self.preset.tuning == "finished"
        return bridge.adapt(self._build(rate), None if finished else rate / jnp.asarray(self.rate))

    def _build(self, rate: Scalar | None) -> optax.GradientTransformation:
        built = self.preset.build(
            self.fixed_rate or rate, **{**self.preset.defaults, **self.hyperparameters}
        )
        if not bridge.is_transformation(built):
            raise ValueError(f"The optimizer returned {built!r}, not a transformation.")
        return built


def _divide(source: OptimizerLike, values: dict, rate: float | None) -> Optimizer:
    """Trace every number that can be traced. Only trying shows which those are."""
    plain = Optimizer(source)
    if not values and not callable(source):
        return plain
    if values:
        accepted = list(inspect.signature(plain.preset.build).parameters.values())[1:]
        if all(each.kind != each.VAR_KEYWORD for each in accepted):
            checks.known(f"hyperparameter of {plain.name}", values, [p.name for p in accepted])

    def tracing(keys: list[str], fixed_rate: float | None = None) -> Optimizer:
        fixed = tuple(pair for pair in values.items() if pair[0] not in keys)
        return Optimizer(source, fixed, None, fixed_rate, {key: values[key] for key in keys})

    def failure(optimizer: Optimizer) -> str | None:
        return _failure(jax.tree.structure(optimizer))

    keys = [
        key
        for key, value in values.items()
        if np.asarray(jax.tree.leaves(value) or None).dtype.kind in "if"
    ]
    if not failure(tracing(keys)):
        return tracing(keys)
    fixed_rate = rate if failure(tracing([])) else None
    optimizer = tracing([k for k in keys if not failure(tracing([k], fixed_rate))], fixed_rate)
    if reason := failure(optimizer):
        raise ValueError(f"The optimizer {optimizer.name} does not work: {reason}")
    return optimizer


@functools.lru_cache(maxsize=256)
def _failure(structure: jax.tree_util.PyTreeDef) -> str | None:
    """optax checks few of its arguments, so a bad one would fail deep inside the loop."""

    def one_step(u: Array) -> object:
        optimizer = replace(structure.unflatten([u[0]] * structure.num_leaves), rate=u[0])
        return step(jnp.sum, optimizer.at(0), u, optimizer.init(u))

    try:
        jax.eval_shape(one_step, jnp.ones(2))
    except jax.errors.ConcretizationTypeError:
        return "it branches on its learning rate, so learning_rate must be a number."
    except Exception as error:
        return str(error) or repr(error)
    return None

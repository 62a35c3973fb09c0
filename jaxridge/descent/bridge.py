"""The bridge to optax. All its quirks stay in this file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from jaxridge.descent import catalogue
from jaxridge.descent.options import Options
from jaxridge.numerics.arrays import Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Method:
    """What compiled code depends on. Named optimizers compare equal, so they compile once."""

    source: Any  # a name, a function of the learning rate, or a finished transformation
    hyperparameters: tuple[tuple[str, Any], ...] = ()
    schedule: Callable[[Array], Array] | None = None
    batch_size: int | None = None

    @staticmethod
    def of(optimizer: Any, options: Options) -> Method:
        rate = options.learning_rate
        schedule = rate if callable(rate) else None
        if isinstance(optimizer, str):
            method = Method(*catalogue.parse(optimizer), schedule, options.batch_size)
        elif isinstance(optimizer, optax.GradientTransformation) or callable(optimizer):
            method = Method(optimizer, (), schedule, options.batch_size)
        else:
            raise ValueError(
                "An optimizer is a name, a function from a learning rate to an optax "
                f"transformation, or a transformation, not {optimizer!r}."
            )
        if method.tuning == "finished" and not options.automatic:
            raise ValueError(
                "A finished transformation has its own learning rate. To set or sweep one, "
                "pass a name or a function of the rate, such as optax.adam."
            )
        if method.tuning == "line_search" and options.batch_size:
            raise ValueError("lbfgs needs the full gradient, so it takes no batch_size.")
        if method.hyperparameters:
            method._try_out()
        return method

    def _try_out(self) -> None:
        """optax checks few of its arguments, so a bad one would fail deep inside the loop."""

        def one_step(u: Array) -> Any:
            built = self.build(u[0], u[0])
            return update(built, *start(built, u), jnp.sum, u.sum(), u)

        try:
            jax.eval_shape(one_step, jnp.ones(2))
        except Exception as error:
            raise ValueError(f"The optimizer {self.name} does not work: {error}") from None

    @property
    def tuning(self) -> str:
        if isinstance(self.source, optax.GradientTransformation):
            return "finished"
        tuning = self.preset.tuning
        changed = self.hyperparameters or self.batch_size
        return "search" if changed and tuning in ("gradient", "momentum") else tuning

    @property
    def name(self) -> str:
        if isinstance(self.source, str):
            return ":".join([self.source, *(f"{k}={v!r}" for k, v in self.hyperparameters)])
        name = getattr(self.source, "__name__", "")
        return name if name.isidentifier() else "custom"

    @property
    def preset(self) -> catalogue.Preset:
        named = isinstance(self.source, str)
        return catalogue.PRESETS[self.source] if named else catalogue.Preset(self.source)

    def build(self, rate: Array, momentum: Array) -> Any:
        """Transformations are stateless closures, so a traced rate can build one at each step."""
        if self.tuning == "finished":
            return optax.with_extra_args_support(self.source)
        settings = self.preset.defaults | dict(self.hyperparameters)
        if self.tuning == "momentum":
            settings["momentum"] = momentum
        transformation = self.preset.build(rate, **settings)
        if not isinstance(transformation, optax.GradientTransformation):
            raise ValueError(f"The optimizer returned {transformation!r}, not a transformation.")
        return optax.with_extra_args_support(transformation)


def start(transformation: Any, u: Array) -> tuple[Any, Any]:
    """The parameters as the optimizer wants them, and its state."""
    synced = optax.LookaheadParams.init_synced(u)
    try:
        slow = _find(jax.eval_shape(transformation.init, synced), optax.LookaheadState)
    except (TypeError, AttributeError, ValueError):  # it takes only a plain array
        slow = None
    params = u if slow is None else synced
    state = transformation.init(params)
    if _find(state, contrib.DifferentiallyPrivateAggregateState) is not None:
        raise ValueError(f"dpsgd does not apply here: {catalogue.REFUSED['dpsgd']}.")

    def widen(leaf: Array) -> Array:
        # Some states start in float32 or weakly typed, and a loop cannot change a type.
        leaf = jnp.asarray(leaf)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        wide = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype.itemsize >= 4
        return leaf.astype(u.dtype if wide else leaf.dtype)

    return params, jax.tree.map(widen, state)


def update(
    transformation: Any, params: Any, state: Any, loss: Callable, value: Array, grad: Array
) -> tuple[Any, Any]:
    # A line search rejects any keyword that its value_fn does not name.
    def value_fn(u: Array, obj_fn: Any = None) -> Array:
        return loss(u)

    extra = {"value": value, "grad": grad, "value_fn": value_fn, "obj_fn": loss}
    if _find(state, contrib.SAMState) is not None:  # sam takes nothing else
        extra = {"grad_fn": lambda u, _: jax.grad(loss)(u)}
    updates, new = transformation.update(grad, state, params, **extra)
    new = jax.tree.map(lambda a, old: a if _is_key(old) else jnp.asarray(a, old.dtype), new, state)
    return optax.apply_updates(params, updates), new


def probe(params: Any) -> Array:
    """Where the optimizer wants its gradient."""
    return params.fast if isinstance(params, optax.LookaheadParams) else params


def answer(params: Any, state: Any) -> Array:
    """The optimizer's result, which is not always its iterate."""
    if isinstance(params, optax.LookaheadParams):
        return params.slow
    averaged = _find(state, contrib.ScheduleFreeState)
    return params if averaged is None else contrib.schedule_free_eval_params(averaged, params)


def searches_lines(state: Any) -> bool:
    return _line_search(state) is not None


def evaluations(state: Any) -> Array:
    """The gradients that the step which led to this state needed."""
    if isinstance(search := _line_search(state), optax.ScaleByZoomLinesearchState):
        return search.info.num_linesearch_steps
    return 1 if _find(state, contrib.SAMState) is None else 2


def weight_decay(transformation: Any, u: Array) -> Array:
    """By what share a step pulls the parameters towards 0 when the gradient is 0."""
    params, state = start(transformation, u)
    if searches_lines(state):
        return 0.0

    def rest(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return update(transformation, *carry, lambda v: 0 * v.sum() + 1, jnp.ones(()), 0 * u)

    moved = probe(jax.lax.fori_loop(0, 20, rest, (params, state))[0]) - u
    inwards = -jnp.vdot(moved, u) / jnp.vdot(u, u)
    return jnp.where(inwards > 0.5 * jnp.linalg.norm(moved) / jnp.linalg.norm(u), inwards / 20, 0)


def _line_search(state: Any) -> Any:
    return _find(
        state, (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)
    )


def _find(state: Any, kind: Any) -> Any:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return next((node for node in nodes if isinstance(node, kind)), None)


def _is_key(leaf: Array) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))

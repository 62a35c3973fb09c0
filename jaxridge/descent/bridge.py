"""The bridge to optax's protocol. What is particular to one optimizer is in catalogue.py."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from jaxridge.descent.baselines import ConjugateState
from jaxridge.descent.catalogue import PRESETS, refusal
from jaxridge.numerics.arrays import Array

Kind = TypeVar("Kind")
Loss: TypeAlias = Callable[[Array], Array]
LINE_SEARCHES = (
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
    ConjugateState,
)


class OptimizerState(NamedTuple):
    """optax's own state, and what it keeps elsewhere."""

    inner: optax.OptState
    slow: Array | None  # lookahead's slow weights, which optax keeps among the parameters
    evaluations: Array  # of the gradient, so far


class Built(NamedTuple):
    """A transformation, built at this step's learning rate and at the one that `init` saw."""

    now: optax.GradientTransformation
    first: optax.GradientTransformation


class Slope(NamedTuple):
    """What an update is told of the loss."""

    value: Array
    gradient: Array
    loss: Loss  # on this step's rows
    full_loss: Loss
    rows: Array | None  # their numbers

    @staticmethod
    def made_up(loss: Loss, value: Array, gradient: Array) -> "Slope":
        """To probe an optimizer with. Its batch is the first row."""
        return Slope(value, gradient, loss, loss, jnp.zeros(1, jnp.int32))


def is_transformation(candidate: object) -> bool:
    """`optax.MultiSteps` is one too, though of another class."""
    return hasattr(candidate, "init") and hasattr(candidate, "update")


def init(transformation: optax.GradientTransformation, u: Array) -> OptimizerState:
    """The first state, for parameters that are one plain array."""
    synced = optax.LookaheadParams.init_synced(u)
    try:
        paired = _find(jax.eval_shape(transformation.init, synced), optax.LookaheadState)
    except (TypeError, AttributeError, ValueError):  # it takes only a plain array
        paired = None
    state = transformation.init(u if paired is None else synced)
    if _find(state, contrib.DifferentiallyPrivateAggregateState) is not None:
        raise refusal("dpsgd")
    state = jax.tree.map_with_path(functools.partial(_widen, u), state)
    return OptimizerState(state, None if paired is None else u, jnp.zeros((), jnp.int32))


def update(
    built: Built, u: Array, opt_state: OptimizerState, slope: Slope
) -> tuple[Array, OptimizerState]:
    """One call of optax's `update`, with every extra argument that an optimizer may want."""
    state, slow, _ = opt_state
    asked = []

    def grad_fn(u: Array, _: int) -> Array:
        asked.append(u)
        return jax.grad(slope.loss)(u)

    params = u if slow is None else optax.LookaheadParams(u, slow)
    extra: dict[str, object] = {
        "value": slope.value,
        "grad": slope.gradient,
        "obj_fn": slope.loss,
        "rows": slope.rows,
        "full_value_fn": slope.full_loss,
        # A line search wants each of the others named.
        "value_fn": lambda u, obj_fn=None, rows=None, full_value_fn=None: slope.loss(u),
    }
    if _find(state, contrib.SAMState) is not None:  # sam takes nothing else
        extra = {"grad_fn": grad_fn}
    if built.now is not built.first and optax.tree.get_all_with_path(state, "hyperparams"):
        state = jax.tree.map_with_path(_reinject, state, init(built.now, u).inner)
    transformation = optax.with_extra_args_support(built.now)
    updates, state = transformation.update(slope.gradient, state, params, **extra)
    if slow is not None:
        slow = slow + updates.slow
        updates = updates.fast
    if _find(state, optax.ScaleByRpropState) is not None:  # which reads its rate only at `init`
        now, first = (_find(init(each, u), optax.ScaleByRpropState) for each in built)
        assert now is not None and first is not None
        updates = updates * now.step_sizes / first.step_sizes
    state = jax.tree.map(_cast_like, state, opt_state.inner)
    evaluations = opt_state.evaluations + len(asked) + _evaluations(opt_state.inner, state)
    return optax.apply_updates(u, updates), OptimizerState(state, slow, evaluations)


def with_intercept_apart(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """It sees the coefficients as a matrix, and their last row, the intercepts, as a vector."""

    def parts(u: Array) -> tuple[Array, Array]:
        return u[:-1], u[-1]

    def update(gradient: Array, state: optax.OptState, u: Array) -> tuple[Array, optax.OptState]:
        updates, state = inner.update(parts(gradient), state, parts(u))
        return jnp.vstack(updates), state

    return optax.GradientTransformation(lambda u: inner.init(parts(u)), update)  # type: ignore[arg-type]


def answer(u: Array, opt_state: OptimizerState) -> Array:
    """The optimizer's result, which is not always its iterate."""
    if opt_state.slow is not None:
        return opt_state.slow
    averaged = _find(opt_state, contrib.ScheduleFreeState)
    return u if averaged is None else contrib.schedule_free_eval_params(averaged, u)


def searches_lines(opt_state: OptimizerState) -> bool:
    return _find(opt_state, LINE_SEARCHES) is not None


def kin(opt_state: OptimizerState) -> str | None:
    """The name whose protocol suits an optimizer with this state."""
    known = ((name, preset.state) for name, preset in PRESETS.items() if preset.state)
    return next((name for name, kind in known if _find(opt_state, kind) is not None), None)


def _evaluations(before: optax.OptState, after: optax.OptState) -> Array | int:
    """The gradients in one step, besides sam's. A product with the Hessian counts as one."""
    if (search := _find(after, optax.ScaleByZoomLinesearchState)) is not None:
        return jnp.int32(search.info.num_linesearch_steps)
    old, new = (_find(state, contrib.HutchinsonState) for state in (before, after))
    if old is not None and new is not None:  # it draws a key for each product
        return 1 + jnp.any(old.key != new.key).astype(jnp.int32)
    return 1 if _find(after, ConjugateState) is None else 2


def _reinject(path: jax.tree_util.KeyPath, old: Array, new: Array) -> Array:
    """`inject_hyperparams` copies the rate into its state, and would keep the first for ever."""
    return new if jax.tree_util.GetAttrKey("hyperparams") in path else old


def _widen(u: Array, path: jax.tree_util.KeyPath, leaf: Array) -> Array:
    """Some states start in float32 or weakly typed, and a loop cannot change a type."""
    leaf = jnp.asarray(leaf)
    wide = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype.itemsize >= 4
    # MultiSteps keeps the type that it is given.
    wide &= jax.tree_util.GetAttrKey("acc_grads") not in path
    return _cast_like(leaf, u if wide else leaf)


def _cast_like(leaf: Array, like: Array) -> Array:
    is_key = jnp.issubdtype(like.dtype, jax.dtypes.prng_key)
    return leaf if is_key else jnp.asarray(leaf).astype(like.dtype)


def _find(state: optax.OptState, kind: type[Kind] | tuple[type[Kind], ...]) -> Kind | None:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return next((node for node in nodes if isinstance(node, kind)), None)

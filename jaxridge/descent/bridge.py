"""The bridge to optax. All its quirks stay in this file."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from optax import contrib

from jaxridge.descent.baselines import ConjugateState
from jaxridge.descent.catalogue import refusal
from jaxridge.numerics.arrays import Array, Scalar

Kind = TypeVar("Kind")
LINE_SEARCHES = (
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
    ConjugateState,
)


class OptimizerState(NamedTuple):
    """The state of an adapted transformation."""

    inner: optax.OptState
    slow: Array | None  # lookahead's slow weights, which optax keeps among the parameters


def is_transformation(candidate: object) -> bool:
    """`optax.MultiSteps` is one too, though of another class."""
    return hasattr(candidate, "init") and hasattr(candidate, "update")


def adapt(
    transformation: optax.GradientTransformation, share: Scalar | None = None
) -> optax.GradientTransformationExtraArgs:
    """Give every transformation one form: a plain array in, `value` and `loss` as its extras.

    One that is built anew at each step gets `share`: this step's rate over the rate at `init`.
    """
    inner = optax.with_extra_args_support(transformation)

    def init(u: Array) -> OptimizerState:
        synced = optax.LookaheadParams.init_synced(u)
        try:
            paired = _find(jax.eval_shape(inner.init, synced), optax.LookaheadState) is not None
        except (TypeError, AttributeError, ValueError):  # it takes only a plain array
            paired = False
        state = inner.init(synced if paired else u)
        if _find(state, contrib.DifferentiallyPrivateAggregateState) is not None:
            raise refusal("dpsgd")
        return OptimizerState(
            jax.tree.map_with_path(functools.partial(_widen, u), state), u if paired else None
        )

    def update(
        gradient: Array,
        opt_state: OptimizerState,
        u: Array,
        *,
        value: Array,
        loss: Callable[[Array], Array],
    ) -> tuple[Array, OptimizerState]:
        state, slow = opt_state
        params = u if slow is None else optax.LookaheadParams(u, slow)
        extra: dict[str, object] = {
            "value": value,
            "grad": gradient,
            "obj_fn": loss,
            "value_fn": lambda u, obj_fn=None: loss(u),  # a line search wants each extra named
        }
        if _find(state, contrib.SAMState) is not None:  # sam takes nothing else
            extra = {"grad_fn": lambda u, _: jax.grad(loss)(u)}
        if share is not None and optax.tree.get_all_with_path(state, "hyperparams"):
            state = jax.tree.map_with_path(_reinject, state, init(u).inner)
        updates, state = inner.update(gradient, state, params, **extra)
        if slow is not None:
            slow = slow + updates.slow
            updates = updates.fast
        if share is not None and _find(state, optax.ScaleByRpropState) is not None:
            updates = share * updates  # rprop reads its rate only at `init`
        return updates, OptimizerState(jax.tree.map(_cast_like, state, opt_state.inner), slow)

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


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


def evaluations(opt_state: OptimizerState) -> Array | int:
    """The gradients that the step which led to this state needed."""
    if (search := _find(opt_state, optax.ScaleByZoomLinesearchState)) is not None:
        return jnp.int32(search.info.num_linesearch_steps)
    return 1 if _find(opt_state, contrib.SAMState) is None else 2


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

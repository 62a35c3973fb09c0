"""Many plans as one, and the engine under the vmaps that take it apart again.

Seeds are on the outer vmap and settings on the inner one. A batch is then gathered once for each
seed, and a step is a matrix product.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from jaxridge.descent import engine
from jaxridge.descent.engine import Plan, State
from jaxridge.numerics.arrays import T
from jaxridge.numerics.control import batched_leaves
from jaxridge.problem.sample import AnySample

Axes: TypeAlias = tuple[int | None, ...]  # of a tree's leaves, for vmap
Levels: TypeAlias = tuple[tuple[int, Axes], ...]  # each vmap's size and plan axes, the inner first


def stacked(plans: list[Plan], seeds: list[int], sample: AnySample | None) -> tuple[Plan, Levels]:
    """One plan. What all the runs share has no axis, and so is worked out once."""
    seed = np.array(seeds, np.uint32).squeeze()
    plans = [plan._replace(task=replace(plan.task, sample=sample), seed=seed) for plan in plans]
    columns = list(zip(*map(jax.tree.leaves, plans)))
    by_setting = tuple(None if _shared(column) else 0 for column in columns)
    leaves = [c[0] if axis is None else np.stack(c) for c, axis in zip(columns, by_setting)]
    plan = _like(plans[0], leaves)
    by_seed = tuple(0 if leaf is seed else None for leaf in jax.tree.leaves(plan))
    levels = [(len(plans), by_setting), (len(seeds), by_seed)]
    return plan, tuple(level for level in levels if level[0] > 1)


def _like(tree: T, leaves: Iterable) -> T:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _shared(column: tuple) -> bool:
    first = column[0]
    return all(each is first or (np.ndim(each) == 0 and each == first) for each in column)


@jax.tree_util.register_static
class _Static(NamedTuple):
    """Takes a value out of compiled code unchanged."""

    value: Axes


def first_state(plan: Plan, levels: Levels) -> tuple[State, Axes]:
    """The first state, and its axes. A part that stays the same in all the runs has none."""
    if not levels:
        return engine.init(plan), ()
    state, axes = _first_states(plan, levels)
    return state, axes.value


# It runs once, so LLVM's optimisations would take longer than they save.
@functools.partial(
    jax.jit, static_argnums=1, compiler_options={"xla_backend_optimization_level": 0}
)
def _first_states(plan: Plan, levels: Levels) -> tuple[State, _Static]:
    def stepped(given: tuple) -> State:
        plan, zero = given

        def step(state: State) -> State:
            return engine.step(plan, state, engine.batch_at(plan, state.step))

        state = engine.init(plan)
        verdict = jax.tree.map(lambda part: part + zero, state.verdict)  # each run has its own
        # The loop never runs. To batch it, JAX finds all the parts that any step would batch.
        return jax.lax.while_loop(lambda _: False, step, state._replace(verdict=verdict))

    # One vmap over the numbers of both levels shows which parts any of them reaches.
    varying = np.any([[axis == 0 for axis in axes] for _, axes in levels], axis=0)
    one = _like(plan, [a[0] if own else a for a, own in zip(jax.tree.leaves(plan), varying)])
    varies = batched_leaves(stepped, (one, np.int32(0)), (_like(plan, varying), True))
    axes = jax.tree.map(lambda batched: 0 if batched else None, varies)
    init = engine.init
    for size, plan_axes in levels:
        init = jax.vmap(init, (_like(plan, plan_axes),), axes, axis_size=size)
    return init(plan), _Static(tuple(0 if each else None for each in jax.tree.leaves(varies)))


@functools.lru_cache(maxsize=256)
def side_by_side(
    run: Callable, structure: jax.tree_util.PyTreeDef, levels: Levels, axes: Axes, serial: bool
) -> Callable:
    """`engine.run`, compiled for a stacked plan and its state, which have this `structure`.

    XLA sizes a gather by all the rows, so unless it is held `serial`, it shares even one small
    batch out among its threads.
    """
    for size, plan_axes in levels:
        plan, state = structure.unflatten(plan_axes + axes)
        run = jax.vmap(run, (plan, state, None, None), (state, 0), axis_size=size)
    options = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if serial else None
    return jax.jit(run, compiler_options=options)

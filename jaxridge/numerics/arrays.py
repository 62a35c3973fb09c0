"""Lets one piece of linear algebra run on NumPy arrays or on JAX arrays.

JAX arrays get jit, vmap, grad and accelerators. NumPy arrays get no compilation, which would be
nearly all the time of a small fit, and may branch on their values.
"""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import ParamSpec, TypeAlias, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax.typing import ArrayLike

Array: TypeAlias = np.ndarray | jax.Array
Scalar: TypeAlias = float | Array  # one number, which may be traced
PerTarget: TypeAlias = float | np.ndarray  # one number for all the targets, or one for each
EPSILON = 2.0**-52  # of float64
FEW_ENTRIES = 512  # up to which one slow, safe call beats several quick ones
STATIC = {"static": True}  # marks a dataclass field that jit treats as a constant

Either = TypeVar("Either", np.ndarray, Array)  # a result is NumPy's if the argument is
P = ParamSpec("P")
T = TypeVar("T")


def namespace(*arrays: object) -> ModuleType:
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def on_host(array: object) -> bool:
    return type(array) is np.ndarray or not isinstance(array, jax.Array)  # the second is slow


def hosted(array: Array | None) -> np.ndarray:
    """Where code for NumPy alone takes an array from code for both. One on a device is fetched.

    Some fields are None under a trace, and always hold an array otherwise.
    """
    return cast(np.ndarray, array if on_host(array) else np.asarray(array))


def is_traced(array: object) -> bool:
    return isinstance(array, jax.core.Tracer)


def fetched(array: Array) -> Array:
    """A small result: on the host, where the next steps compile nothing, unless it is traced."""
    return array if is_traced(array) else hosted(array)


def numpy_like(value: object) -> bool:
    """Whether it is a NumPy array, or a frame or a series that JAX would read as one."""
    return isinstance(value, np.ndarray) or hasattr(value, "to_numpy")


def unshared(value: T) -> T:
    """A copy of an array on the host, which the caller is free to fill again once we return.

    JAX may share its memory, and computes later: asynchronously, or when a deferred field is read.
    """
    return cast(T, np.asanyarray(value).copy()) if numpy_like(value) else value


def on_device(value: ArrayLike) -> jax.Array:
    """`jnp.asarray`, but for 64-bit integers, which that wraps around unless x64 is enabled."""
    if numpy_like(value):
        value = np.asanyarray(value)
        if value.dtype.kind in "iu" and value.dtype.itemsize == 8 and not jax.enable_x64.value:
            value = value.astype(np.float32)
    return jnp.asarray(value)


def constant(tree: T) -> T:
    """The same values, hidden from differentiation."""
    return jax.tree.map(lambda a: a if on_host(a) else jax.lax.stop_gradient(a), tree)


@contextlib.contextmanager
def own_arithmetic() -> Iterator[None]:
    """The settings that this code and optax's are written for, whatever the caller's are.

    GPUs round float32 products to 10 bits unless asked for the highest precision.
    """
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """The same function, under `own_arithmetic`."""
    return own_arithmetic()(function)


def epsilon(array: Array) -> float:
    return EPSILON if array.dtype == np.float64 else float(np.finfo(array.dtype).eps)


def smallest_exact(array: Array) -> float:
    """The least size whose rounding error is still relative, and has not underflowed."""
    return float(np.finfo(array.dtype).tiny) / epsilon(array)


@overload
def nonzero(array: float | np.ndarray | np.floating) -> np.ndarray: ...
@overload
def nonzero(array: Array) -> Array: ...
def nonzero(array: Scalar | np.floating) -> Array:
    """Zeros replaced by ones, for use as a divisor."""
    if on_host(array):
        return np.add(array, array == 0)
    return jnp.where(array == 0, 1, array)


def norms(matrix: Either) -> Either:
    """The length of each column, safe from overflow and differentiable at 0."""
    if not on_host(matrix):
        return cast(Either, fetched(_traced_norms(matrix)))
    if matrix.dtype == np.float64:
        if matrix.size <= FEW_ENTRIES:
            return np.hypot.reduce(matrix, axis=0, initial=0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->j", matrix, matrix)
        if ((squares > 1e-280) & (squares < np.inf)).all():
            return np.sqrt(squares)
    return _scaled_norms(matrix)


def _scaled_norms(matrix: Either) -> Either:
    xp = namespace(matrix)
    top = constant(xp.max(abs(matrix), axis=0, initial=0))
    squares = xp.sum((matrix / nonzero(top)[None]) ** 2, axis=0)
    return top * xp.sqrt(nonzero(squares))


_traced_norms = jax.jit(_scaled_norms)  # so that it is traced once for each shape


def rough_norms(matrix: Array) -> Array:
    """`norms`, for an estimate. Under JAX it is one kernel, whose squares may leave the range."""
    return all_rough_norms(matrix)[0]


def all_rough_norms(*matrices: Array) -> list[Array]:
    """Of several of one shape, still in one kernel."""
    if on_host(matrices[0]):
        return [norms(matrix) for matrix in matrices]
    return [jax.lax.sqrt(total) for total in sums(*map(jax.lax.square, matrices))]


def sums(*terms: Array, axes: tuple[int, ...] = (0,)) -> tuple[Array, ...]:
    """Several sums of one shape. Under JAX they are one kernel, and have no derivatives.

    On a CPU, each kernel takes about as long to compile as a large product takes to run.
    """
    if on_host(terms[0]):
        return tuple(term.sum(axis=axes) for term in terms)
    lone = [] if terms[1:] else [jnp.zeros_like(terms[0])]  # XLA would split one sum into a tree
    arrays = (*constant(terms), *lone)
    zeros = tuple(np.zeros((), array.dtype) for array in arrays)
    found = jax.lax.reduce(arrays, zeros, lambda a, b: tuple(map(jax.lax.add, a, b)), axes)
    return found[: len(terms)]


def diagonal(M: Array) -> Array:
    """Under JAX as a slice, which fuses with what reads it."""
    if on_host(M):
        return M.diagonal()
    return jax.lax.slice(M.reshape(-1), (0,), (M.size,), (len(M) + 1,))


def cached_on_host(method: Callable[[T], Array]) -> property:
    """A property that keeps a NumPy result. A JAX one may be traced, and must not outlive that."""
    key = f"_{method.__name__}"

    def get(self: T) -> Array:
        if key in vars(self):
            return vars(self)[key]
        found = method(self)
        if on_host(found):
            vars(self)[key] = found
        return found

    return property(get, doc=method.__doc__)

"""The model options and the training options, each with its default, its values and its help.

The checks and the command line's flags are made from these tables. They import nothing heavy, so
that `jaxridge --help` need not wait for JAX.
"""

from dataclasses import field
from typing import Any, NamedTuple


class Option(NamedTuple):
    """`values` are the choices, the range of a count, or bool or float.

    They are None where the value has a structure, and so a check and a parser of its own.
    """

    default: object
    values: tuple[str, ...] | range | type | None
    help: str


COUNT = range(2**31)  # a compiled loop counts in int32
POSITIVE = COUNT[1:]

MODEL = {
    "degree": Option(1, POSITIVE, "Use all monomials of the numeric inputs up to this degree."),
    "standardize": Option(False, None, "Penalise as if each feature had unit deviation."),
    "fit_intercept": Option(True, bool, "Whether there is an intercept."),
    "penalize_intercept": Option(False, bool, "Put the intercept inside the norm."),
    "penalty_factor": Option(None, None, "A multiplier of lam for each feature, or by name."),
    "penalty_matrix": Option(None, None, "L, to penalise ‖Lw‖²."),
    "prior": Option(None, None, "The coefficients to shrink towards, in place of 0."),
    "passthrough": Option(0, COUNT, "This many last numeric inputs enter no power or product."),
    "categorical": Option(None, None, "One-hot encode these columns, whatever they hold."),
    "missing": Option("error", ("error", "impute"), "To impute is to fill in the mean, marked."),
    "unseen": Option("error", ("error", "ignore"), "What to do with a level that is new."),
    "solver": Option("auto", ("auto", "direct", "krylov"), "Krylov solves by products alone."),
}
TRAINING = {
    "learning_rate": Option("auto", None, "A number, or auto to search for one."),
    "schedule": Option(None, None, "The rate's shape: constant, linear, cosine or wsd."),
    "precondition": Option(
        "auto", ("auto", "none", "diagonal", "orthogonal", "whiten"), "The basis to train in."
    ),
    "steps": Option(None, COUNT, "The most steps to take."),
    "tol": Option(1e-6, float, "Stop once this relative error is proved."),
    "batch_size": Option(None, POSITIVE, "The rows in a minibatch, if not all of them."),
    "random_state": Option(None, None, "The seed of the batches and of the optimizer's noise."),
    "coef_init": Option(None, None, "The first coefficients, in place of 0."),
    "sampling": Option("shuffle", ("shuffle", "iid"), "In epochs, or with replacement."),
    "average": Option(False, None, "Report the mean of the iterates from this step on."),
}
OPTIONS = MODEL | TRAINING


def option(name: str, *, static: bool = True) -> Any:  # noqa: ANN401 (as `field` is)
    """The dataclass field of an option. JAX compiles again for each value of a static one."""
    return field(default=OPTIONS[name].default, metadata={"static": static})

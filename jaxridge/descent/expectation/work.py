"""What a forecast costs, and the refusal of one that is too large."""

from jaxridge.descent.expectation import noise
from jaxridge.descent.options import Options
from jaxridge.descent.precondition import Task
from jaxridge.problem.population.quadratic import ENDLESS
from jaxridge.support import checks

MAX_WORK = 4e12  # floating-point operations: a minute or two

# On a table.
STEP_WORK = 1e6  # what a step costs however small the problem is
SETUP = 50  # times p³: the factorisations
PRODUCTS = 10  # times p³: a step's products with the Hessian
COPIES = 64  # of a p × p matrix, in the covariance of a state and its gradient

# On a population.
LOOP_WORK = 1e5  # what a step costs however few the modes are
MODE_WORK = 30  # what each mode adds to it
HELD = 64  # values for each step and for each mode


def operations(n: int, width: int, steps: int, batch_size: int | None) -> float:
    """On n rows. `width` counts features and targets."""
    if n == ENDLESS:
        return steps * (LOOP_WORK + MODE_WORK * width)
    total = SETUP * width**3 + steps * (STEP_WORK + 4 * width**2)
    if batch_size:
        total += noise.work(n, width, steps)
        total += steps * PRODUCTS * width**3
    return total


def of_task(task: Task, options: Options) -> float:
    """`checked`, once the problem is posed."""
    n = ENDLESS if task.is_population else len(task.sample or task.z)
    return checked(n, task.n_features + len(task.scale), options)


def checked(n: int, width: int, options: Options) -> float:
    """The operations, or a refusal."""
    steps = options.steps or 0
    if options.batch_size and options.sampling != "iid":
        raise ValueError(
            'A forecast needs sampling="iid". The batches of a shuffled epoch depend on each '
            "other, so it would not be exact."
        )
    if n == ENDLESS:
        held = HELD * (steps + width)
        what = f"A forecast of {steps:,} steps on a population of {width - 1:,} inputs"
        remedy = "Use fewer steps or inputs. Larger batches cost nothing."
    else:
        held = COPIES * width**2 + 4 * n * width * bool(options.batch_size)
        what = f"A forecast of {steps:,} steps on {n:,} rows of {width:,} columns"
        remedy = "Use fewer steps or features, or average real runs with compare and its seeds."
    if (total := operations(n, width, steps, options.batch_size)) > MAX_WORK:
        raise checks.TooLargeError(
            f"{what} is too large: it needs {total:.1e} operations, and the limit is "
            f"{MAX_WORK:.0e}. {remedy}"
        )
    checks.fits_in_memory(held, what, remedy)
    return total

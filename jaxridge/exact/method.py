"""The order of the factors, for `Ridge` and for `exact.solve` alike: Cholesky, or else QR."""

from collections.abc import Callable
from functools import partial
from typing import Literal, Protocol, TypeAlias, TypeVar

from jaxridge.numerics.arrays import Scalar, namespace
from jaxridge.numerics.control import unless
from jaxridge.problem.accuracy import spare_digits
from jaxridge.problem.factors.cholesky import Cholesky, NormalEquations
from jaxridge.problem.factors.qr import QR
from jaxridge.problem.factors.reduced import Reduced

Method: TypeAlias = Literal["auto", "gram", "qr"]
DenseFactor: TypeAlias = Cholesky | QR
Factoriser: TypeAlias = Callable[[Scalar], DenseFactor]  # from lam to the factor there


class Judged(Protocol):
    @property
    def digits(self) -> Scalar: ...


Result = TypeVar("Result", bound=Judged)


def solve(
    method: Method,
    equations: Callable[[], NormalEquations],
    reduced: Callable[[], Reduced],
    use: Callable[[Factoriser], Result],
) -> Result:
    """What `use` makes of the quickest factor that leaves digits to spare."""
    return quickest(
        method,
        lambda: use(partial(Cholesky.of, equations())),
        lambda: use(partial(QR.of, reduced())),
    )


def quickest(method: Method, by_gram: Callable[[], Result], by_qr: Callable[[], Result]) -> Result:
    if method == "qr":
        return by_qr()
    quick = by_gram()
    if method == "gram":
        return quick
    digits = namespace(quick.digits).asarray(quick.digits)
    return unless(digits.min() >= spare_digits(digits), quick, by_qr)

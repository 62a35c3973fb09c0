"""The one warning that needs scikit-learn, which the pure functions never import."""

from sklearn import exceptions


class ConvergenceWarning(exceptions.ConvergenceWarning):
    """Training ended further than `tol` from the answer."""

"""The closed form: one lam, a radius, a whole path, and cross-validation."""

from jaxridge.exact.pure.solve import cv_error, solve
from jaxridge.exact.solution import Solution

__all__ = ["Solution", "cv_error", "solve"]

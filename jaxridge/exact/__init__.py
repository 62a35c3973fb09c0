"""The closed form. These names are its pure JAX functions, for jit, vmap and grad."""

from jaxridge.exact.pure.cv import cv_error
from jaxridge.exact.pure.path import path
from jaxridge.exact.pure.solve import solve
from jaxridge.exact.pure.statistics import Statistics
from jaxridge.exact.solution import Solution

__all__ = ["Solution", "Statistics", "cv_error", "path", "solve"]

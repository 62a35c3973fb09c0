"""The objective, and the quadratic that the solvers see."""

"""Sparse rows, posed as a problem whose matrix is known only by its products."""

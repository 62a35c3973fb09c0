"""Fresh Gaussian rows without end, in place of a table."""

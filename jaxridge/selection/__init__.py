"""The regularization path, and the choice of lam along it."""

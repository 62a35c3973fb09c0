"""A lam for each group of features."""

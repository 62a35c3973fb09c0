"""The direct solver: the closed form from a factorisation, at one lam or along a path."""

"""The Krylov solver: the closed form by products alone, for sparse rows."""

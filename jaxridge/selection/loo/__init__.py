"""Exact leave-one-out cross-validation."""

"""Rows, wherever they lie, and their reduction to a summary with a known rank."""

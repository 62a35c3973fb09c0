"""Checks of options, statuses, warnings and progress: what every layer reports through."""

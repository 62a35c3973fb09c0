"""The expected course of a run, computed exactly."""

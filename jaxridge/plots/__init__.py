"""Figures. They take plain arrays, and this is the only layer that imports matplotlib."""

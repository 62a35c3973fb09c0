"""Training held against the closed form: compare, sweep and forecast."""

"""The closed form as pure JAX functions."""

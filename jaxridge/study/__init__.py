"""Takes users' arrays, and holds training against the closed form: compare, path and sweep."""

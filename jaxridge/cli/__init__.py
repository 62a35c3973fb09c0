"""The command line. Commands import JAX only when they run, so that --help is instant."""

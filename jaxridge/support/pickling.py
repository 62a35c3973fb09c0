"""Results that pickle although they hold a user's closures, as optax's transformations are."""

import pickle

import cloudpickle
import jax


class Portable:
    """Its attributes go through cloudpickle, which saves a function that has no name by value."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self._kept())

    def _kept(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in vars(self)}  # some are computed when read

    def __setstate__(self, state: bytes) -> None:
        with jax.enable_x64(True):  # or JAX would round float64 arrays as it loads them
            vars(self).update(pickle.loads(state))

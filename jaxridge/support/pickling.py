"""Results that pickle although they hold a user's closures, as optax's transformations are."""

import pickle

import cloudpickle


class Portable:
    """Its attributes go through cloudpickle, which saves a function that has no name by value."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self._kept())

    def _kept(self) -> dict[str, object]:
        return vars(self)

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

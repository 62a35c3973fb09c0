"""Gradient training with optax: engine.py has the loop, and pure.py its public face."""

from jaxridge.descent.advice.causes import Advice
from jaxridge.descent.catalogue import OPTIMIZERS, REFUSED
from jaxridge.descent.expectation.forecast import Expected, forecast
from jaxridge.descent.pure import Trained, Training, init, run, step, train

__all__ = [
    "OPTIMIZERS",
    "REFUSED",
    "Advice",
    "Expected",
    "Trained",
    "Training",
    "forecast",
    "init",
    "run",
    "step",
    "train",
]

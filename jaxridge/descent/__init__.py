"""Gradient training with optax: the catalogue, preconditioning, the step and the loop."""

from jaxridge.descent.advice.causes import Advice
from jaxridge.descent.catalogue import OPTIMIZERS, REFUSED
from jaxridge.descent.expectation.forecast import Expected, forecast
from jaxridge.descent.pure import Trained, Training, init, step, train

__all__ = [
    "OPTIMIZERS",
    "REFUSED",
    "Advice",
    "Expected",
    "Trained",
    "Training",
    "forecast",
    "init",
    "step",
    "train",
]

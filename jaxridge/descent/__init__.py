"""Gradient training with optax: the catalogue, preconditioning, the step and the loop."""

from jaxridge.descent.advice import Advice
from jaxridge.descent.catalogue import OPTIMIZERS, REFUSED
from jaxridge.descent.pure import Trained, Training, init, step, train

__all__ = ["OPTIMIZERS", "REFUSED", "Advice", "Trained", "Training", "init", "step", "train"]

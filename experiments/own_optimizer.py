"""A home-made optimizer against baselines that are tuned as carefully as it is.

It is momentum with a rule of caution: a coordinate moves only while its velocity and its gradient
agree in sign. Each entrant gets the same search for its rate, at three values of its momentum.
"""

import jax.numpy as jnp
import optax
from output import save

from jaxridge import compare, make_problem


def cautious(rate, beta=0.9):
    def update(gradient, velocity, params=None):
        velocity = beta * velocity + gradient
        return -rate * jnp.where(velocity * gradient > 0, velocity, 0), velocity

    return optax.GradientTransformation(jnp.zeros_like, update)


problem = make_problem(2000, 50, decay=1.5, random_state=0)
momenta = [0.0, 0.5, 0.9]
result = compare(
    problem.X,
    problem.y,
    1e-6,
    optimizers=[cautious, "momentum", "adam"],
    tune={
        "cautious": {"beta": momenta},
        "momentum": {"momentum": momenta},
        "adam": {"b1": momenta},
    },
    seeds=range(10),
    steps=1000,
    batch_size=8,
    sampling="iid",
    precondition="none",
    fit_intercept=False,
)
print(result)
save(result.plot(show="loss_gap"), "own_optimizer")

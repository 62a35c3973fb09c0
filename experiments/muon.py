"""Muon against Adam and momentum on 32 targets, at a small and a large batch size.

Muon orthogonalises the update to the matrix of coefficients, which evens out the directions of an
ill-conditioned problem. Adam evens out only the coordinates, which are not those directions. Its b2
is tuned too, since in so short a run the default never forgets the first, large gradients.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from output import save

from jaxridge import compare, make_problem

FEATURES, TARGETS = 32, 32
rng = np.random.default_rng(0)
X = make_problem(2000, FEATURES, decay=2.0, random_state=0).X
Y = X @ rng.normal(size=(FEATURES, TARGETS)) + 0.1 * rng.normal(size=(len(X), TARGETS))

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 256])
sizes = parser.parse_args().batch_sizes
figure = plt.figure(figsize=(5.5 * len(sizes), 4.6), layout="constrained")
tune = {"adam": {"b2": [0.5, 0.9, 0.999]}}
rankings = {}
for ax, size in zip(np.ravel(figure.subplots(1, len(sizes))), sizes):
    options = {"batch_size": size, "steps": 200, "precondition": "none", "seeds": range(5)}
    result = compare(X, Y, 1e-6, optimizers=["muon", "adam", "momentum"], tune=tune, **options)
    rankings[size] = result.ranking()
    print(f"Batches of {size}:", rankings[size].to_string(float_format="{:.2g}".format), sep="\n")
    result.plot(show="loss_gap", ax=ax)
    ax.set_title(f"Batches of {size}, precondition=none")
save(figure, "muon")

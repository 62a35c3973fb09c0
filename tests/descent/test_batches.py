"""The rows that minibatch steps read."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles import batches
from scipy.stats import chisquare

from jaxridge.problem.population.quadratic import ENDLESS


@pytest.mark.parametrize(("n", "size"), [(1, 1), (23, 5), (70_000, 999)])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1))
def test_an_epoch_reads_each_row_once(n, size, seed):
    for epoch in batches(seed, n, size, "shuffle", 2 * -(-n // size)).reshape(2, -1):
        assert_array_equal(np.sort(epoch[:n]), np.arange(n))
        assert (epoch[n:] == n).all()


def test_every_order_of_five_rows_is_equally_likely():
    epochs = batches(3, 5, 1, "shuffle", 120_000).reshape(-1, 5)
    _, counts = np.unique(epochs, axis=0, return_counts=True)
    assert len(counts) == len(list(itertools.permutations(range(5))))
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("sampling", ["shuffle", "iid"])
def test_neighbours_in_a_batch_are_any_distance_apart(sampling):
    drawn = batches(0, 1000, 100, sampling, 2000)
    counts = np.bincount(np.diff(drawn).ravel() % 1000)
    assert chisquare(counts[sampling == "shuffle" :]).pvalue > 0.001


def test_iid_batches_are_uniform_and_differ_between_steps_and_seeds():
    drawn = np.vstack([batches(seed, 10, 64, "iid", 2000) for seed in range(4)])
    assert len(np.unique(drawn, axis=0)) == len(drawn)
    assert chisquare(np.bincount(drawn.ravel())).pvalue > 0.001


def test_no_row_of_a_population_is_read_twice_in_a_run_or_by_two_seeds(x64):
    rows = np.array([batches(seed, ENDLESS, 3, "iid", 50_000) for seed in (0, 1, 2**32 - 1)])
    assert len(np.unique(rows)) == rows.size

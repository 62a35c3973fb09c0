"""Which optimizer did best over the seeds, and whether luck could explain it.

All the optimizers get the same batches from a seed, so their differences are paired.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtrit

from jaxridge.plots.report import frame
from jaxridge.study.runs import Run

if TYPE_CHECKING:
    import pandas as pd

CONFIDENCE = 0.95  # of the paired t-test by which a lead is clear


def ranking(runs: Mapping[str, Run], metric: str) -> pd.DataFrame:
    values = np.array(
        [[getattr(each, metric) for each in run.replicas] for run in runs.values()], float
    )
    # A run that fails ends early, which must not count as speed.
    is_error = metric not in ("steps", "evaluations")
    failure = [0 if is_error else _failure(run) for run in runs.values()]
    with np.errstate(over="ignore", invalid="ignore"):  # a run that diverged may be infinite
        mean = values.mean(axis=1)
        # What is left of an error within tol is rounding, so there the cost decides.
        reached = np.array([is_error and _failure(run) == 0 for run in runs.values()])
        level = mean[reached].min(initial=np.inf) if metric == "test_error" else 0
        cost = list(map(_gradients, runs.values()))
        order = np.lexsort(np.array([cost, np.where(reached, level, mean), failure]))
        behind = values - values[order[0]]
        columns = {
            "optimizer": list(runs),
            "mean": mean,
            "se": _standard_error(values),
            "behind": behind.mean(axis=1),
            "behind_se": _standard_error(behind),
        }
    return frame(columns).iloc[order].set_index("optimizer")


def verdict(runs: Mapping[str, Run]) -> str:
    """On the best of two or more runs and the next, over two or more seeds."""
    table = ranking(runs, "loss_gap")
    best, second = table.index[:2]
    text = _lead(runs, table)
    ours, theirs = _gradients(runs[best]), _gradients(runs[second])
    if ours > theirs:
        text += f" It used more gradients: {ours:,.0f} against {theirs:,.0f}."
    return f"{text} That is with precondition={runs[best].precondition}."


def cheapest(runs: Mapping[str, Run]) -> list[str]:
    """The verdict where no seed matters, if any run reached tol."""
    best = ranking(runs, "evaluations").index[0]
    run = runs[best]
    if _failure(run):
        return []
    text = f"{best} reached tol in the fewest gradients, {run.evaluations:,}"
    return [f"{text}, with precondition={run.precondition}."]


def _lead(runs: Mapping[str, Run], table: pd.DataFrame) -> str:
    best, second = table.index[:2]
    seeds = len(runs[best].replicas)
    # The loss at which a run is given up is arbitrary, so a t-test on it would mean nothing.
    if lost := _count(runs[best], "diverged"):
        return f"{best} is not clearly ahead of {second}: it diverged with {lost} of {seeds} seeds."
    if (lost := _count(runs[second], "diverged")) > seeds / 2:
        return f"{best} is clearly ahead of {second}, which diverged with {lost} of {seeds} seeds."
    if all(_count(runs[name], "converged") == seeds for name in (best, second)):
        return (
            f"{best} and {second} both reach tol, so neither is clearly ahead in loss. They take "
            f"{_gradients(runs[best]):,.0f} and {_gradients(runs[second]):,.0f} gradients."
        )
    lead, error = table[["behind", "behind_se"]].iloc[1]
    clear = lead > error * stdtrit(seeds - 1, (1 + CONFIDENCE) / 2)
    return (
        f"{best} is {'' if clear else 'not '}clearly ahead of {second}: its lead is {lead:.2g}, "
        f"with a standard error of {error:.2g}."
    )


def _gradients(run: Run) -> float:
    return float(np.mean([each.evaluations for each in run.replicas]))


def _count(run: Run, status: str) -> int:
    return sum(each.status == status for each in run.replicas)


def _failure(run: Run) -> int:
    """2 if any replica diverged, 1 if any missed tol, and otherwise 0."""
    return 2 if _count(run, "diverged") else int(_count(run, "converged") < len(run.replicas))


def _standard_error(values: np.ndarray) -> np.ndarray:
    """Of each row's mean. One seed has none."""
    k = values.shape[1]
    return values.std(axis=1, ddof=1) / k**0.5 if k > 1 else np.full(len(values), np.nan)

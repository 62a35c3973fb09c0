"""Each experiment runs, shows what it says it shows, and writes its figure."""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

FOLDER = Path(__file__).resolve().parents[1] / "experiments"


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        found = runpy.run_path(f"{FOLDER}/{name}.py")
        assert (tmp_path / f"figures/{name}.png").stat().st_size > 10_000
        return found

    yield run
    jax.config.update("jax_enable_x64", False)


@pytest.mark.slow
def test_quintic(experiment, capsys):
    experiment("quintic")
    assert "intercept 422.879512, highest power 0.140159366" in capsys.readouterr().out


@pytest.mark.slow
def test_multiplier(experiment):
    found = experiment("multiplier")
    assert [run.lam for run in found["runs"].values()] == pytest.approx([1, 1], rel=1e-4)


@pytest.mark.slow
def test_path(experiment):
    assert experiment("path")["path"].coef_error.max() <= 1e-6


@pytest.mark.slow
def test_leaderboard(experiment):
    found = experiment("leaderboard", "sgd", "momentum")
    assert list(found["board"].index) == ["cg", "momentum", "sgd"]
    assert (found["costs"] >= 1).all(axis=None) and found["costs"].loc["sgd", "κ = 1e4"] == np.inf


@pytest.mark.slow
def test_own_optimizer(experiment):
    runs = experiment("own_optimizer")["result"].runs
    assert {(run.tuning_steps, run.tuning_edges) for run in runs.values()} == {(102_000, ())}


@pytest.mark.slow
def test_variance_reduction(experiment):
    curves = experiment("variance_reduction")["curves"]
    assert curves["SGD"][1][-1] > 1
    for passes, gap in (curves["SVRG"], curves["SAGA"]):
        assert passes[-1] == 60 and gap[-1] < 1e-6
        assert np.corrcoef(passes, np.log(gap))[0, 1] < -0.98


@pytest.mark.slow
def test_muon(experiment):
    assert experiment("muon", "--batch-sizes", 8)["rankings"][8].index[0] == "muon"


@pytest.mark.slow
def test_adam_vs_adamw(experiment):
    found = experiment("adam_vs_adamw")
    adam, adamw = (np.linalg.norm(run.coef - found["ridge"]) for run in found["runs"].values())
    assert adam < 1e-6 and adamw > 0.1


def test_early_stopping(experiment):
    along = experiment("early_stopping")["along"]
    early = (along.step > 0) & (along.step < 100)
    assert along.distance.max() < 0.3 and np.allclose(
        along.lam[early] * along.step[early], 100, 0.7
    )


@pytest.mark.slow
def test_planted_faults(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["planted_faults", "--each", "13"])
    trials = runpy.run_path(f"{FOLDER}/planted_faults.py")["trials"]
    assert len(trials) >= 100 and (trials["right"] & trials["cured"]).mean() >= 0.95


def test_group_penalties(experiment):
    found = experiment("group_penalties")
    strong, weak, noise = found["grouped"].group_lams_.values()
    assert strong < weak < noise


@pytest.mark.slow
def test_contours(experiment):
    assert {run.status for run in experiment("contours")["result"].runs.values()} == {"converged"}


@pytest.mark.slow
def test_critical_batch(experiment):
    for steps in experiment("critical_batch")["found"].values():  # the batch grows fourfold
        assert steps[0] / steps[1] > 3 and 0.9 < steps[-2] / steps[-1] < 2


@pytest.mark.slow
def test_compute_optimal(experiment):
    found = experiment("compute_optimal", 800)
    assert found["THEORY"] < found["slope"] < -0.5  # small models fall short of the limit
    assert (np.diff(found["best"]) >= 0).all() and found["best"][0] < found["best"][-1]


@pytest.mark.slow
def test_one_pass(experiment):
    ridge, constant, falling, averaged, _ = experiment("one_pass")["excess"].values()
    assert ridge[-1] < averaged[-1] < falling[-1] < 2 * ridge[-1] < constant[-1]


@pytest.mark.slow
def test_learned_schedule(experiment):
    expected, real, error = np.transpose(list(experiment("learned_schedule")["found"].values()))
    assert (np.diff(real) < -3 * error[:2]).all() and (abs(real - expected) < 3 * error).all()


@pytest.mark.slow
def test_momentum_region(experiment):
    found = experiment("momentum_region")
    assert found["M"] * np.array(found["limits"][None]) == pytest.approx(2 + 2 * found["betas"])
    assert (np.diff(found["limits"][1]) < 0).all() and found["agreed"] > 0.95


@pytest.mark.slow
def test_double_descent(experiment):
    found = experiment("double_descent")
    assert found["every"][found["theory"][:, 0].argmax()] == found["P"]
    assert np.median(found["miss"]) < 0.05 and (np.diff(found["tuned"]) < 0).all()


@pytest.mark.slow
def test_the_benchmark_of_categories_gives_each_contender_the_same_problem(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER / "benchmark")
    found = runpy.run_path(f"{FOLDER}/benchmark/categories.py")
    X, y = found["make_frame"](20_000, "str")
    ours, theirs = (found[name](len(X)).fit(X, y).predict(X) for name in ("our_fit", "sklearn_fit"))
    assert np.linalg.norm(ours - theirs) < found["TOLERANCE"] * np.linalg.norm(ours)


def test_nist(experiment, shared):
    table = experiment("nist", shared / "nist")["table"]
    assert len(table) == 11 and table["jaxridge"].min() >= 13


@pytest.mark.slow
def test_uncertainty(experiment):
    found = experiment("uncertainty")
    assert ((found["lower"] < found["truth"]) & (found["truth"] < found["upper"])).mean() > 0.85
    assert (abs(found["found"].coef.to_numpy()) < abs(found["own"].to_numpy())).all()


@pytest.mark.slow
def test_linear_probe(experiment):
    untrained, trained = experiment("linear_probe")["accuracy"].values()
    assert untrained.min() > 0.85 and trained[-1] < trained[0] - 0.05


@pytest.mark.slow
def test_few_shot(experiment):
    errors = experiment("few_shot")["errors"]
    assert errors[-100:].mean() < errors[0] / 10

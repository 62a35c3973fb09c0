"""What the released manuals say of the commands' flags."""

import bz2
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from textbook import (
    FILE,
    FIXTURES,
    HESSIAN,
    KINDS,
    LOO,
    MATRIX,
    NAMES,
    PRIOR,
    RATE,
    SHOPS,
    START,
    TABLE,
    TEST,
    TEXTBOOK,
    TEXTBOOK_FLAGS,
    THETA,
    WEIGHT,
    N,
    X,
    Y,
    Z,
    agree,
    best_lams,
    descend,
    design,
    every_run,
    filled,
    held_out,
    is_a_run_of_two_steps,
    loss_gap,
    mse,
    named,
    solve,
    uncertainty,
    wrote,
)

from jaxridge import (
    Ridge,
)

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxridge.GridEdgeWarning", "ignore::jaxridge.ConvergenceWarning"
)
RELEASED = FIXTURES / "released-0.2"
NUMERIC = solve(np.c_[X, KINDS], L=np.diag([*X.std(axis=0), 1, 1, 1, 1]))
PROGRESS = np.arange(TEXTBOOK["steps"]) / TEXTBOOK["steps"]
SHAPES = {
    "constant": np.ones_like(PROGRESS),
    "linear": 1 - PROGRESS,
    "cosine": (1 + np.cos(np.pi * PROGRESS)) / 2,
    "wsd": np.minimum(1, 5 * (1 - PROGRESS)),
}


def variances(*blocks):
    """REML's variance of each block of levels beside fixed slopes, and then the residual's."""
    lams = best_lams(design(X), *blocks)
    V = np.eye(N) + sum(block @ block.T / (N * lam) for block, lam in zip(blocks, lams))
    weighted = np.linalg.solve(V, design(X)).T
    residual = Y - design(X) @ np.linalg.solve(weighted @ design(X), weighted @ Y)
    sigma2 = residual @ np.linalg.solve(V, residual) / (N - 4)
    return [*(sigma2 / (N * lams)), sigma2]


@pytest.mark.parametrize(
    ("flags", "right"),
    [
        ("--penalty-matrix 1,-1,0;0,1,-1 --prior 1,-1,0.5", solve(L=MATRIX, prior=PRIOR)),
        ("--penalty-factor a=0,c=4 --solver direct", solve(L=np.diag([0, 1, 2]))),
        ("--prior 2 --solver krylov", solve(prior=2.0)),
    ],
)
def test_each_model_flag_gives_the_exact_fit(shell, flags, right):
    agree(*named(shell(f"fit {FILE} --lam 0.1 {flags}")), right, 1e-7)
    found = shell(f"path {FILE} --lams 0.1 --cv auto {flags}")
    agree(found["coefs"][0], found["intercepts"][0], right, 1e-7)
    assert "df_se" in found


def test_flags_impute_gaps_and_ignore_unseen_levels(shell):
    fit = "fit t.csv --target y --features a,kind,gappy --lam 0.1 --missing impute"
    right = solve(filled())
    agree(*named(shell(fit, "--save", "strict.json")), right)
    shell(fit, "--unseen", "ignore", "--save", "lenient.json")
    TABLE.assign(kind="unheard").to_csv("new.csv", index=False)
    for model in ["lenient.json new.csv", "strict.json new.csv --unseen ignore"]:
        found = shell(f"predict {model}")
        assert_allclose(found["predictions"], design(filled()[:, :3]) @ right[:4])
        assert shell(f"score {model}")["mse"] == pytest.approx(mse(right[:4], filled()[:, :3]))


def test_a_model_from_python_reads_files_as_it_was_told(shell):
    Ridge(0.1).fit(TABLE[NAMES], Y).save("model.json", na=["-200"], decimal=",")
    assert json.loads(Path("model.json").read_bytes())["decimal"] == ","
    Path("new.csv").write_text("a;b;c\n1,5;-200;0\n1,5;2;0\n")
    found = shell("predict model.json new.csv --drop-missing")
    assert found["predictions"] == pytest.approx([None, THETA @ [1, 1.5, 2, 0]])
    found = shell("predict", RELEASED / "frame.json", "t.csv", "--keep", "shop")
    assert found["kept"]["shop"] == list(TABLE["shop"])


def test_score_prints_the_models_error(shell):
    assert shell(f"fit {FILE} --lam 0.1 --save model.json")["rank"] == 3
    found = shell("score model.json t.csv")
    right = {"mse": mse(THETA), "rmse": mse(THETA) ** 0.5, "r2": 1 - mse(THETA) / Y.var()}
    assert found["n_rows"] == N
    for scores in [found, found["targets"]["y"]]:
        assert {key: scores[key] for key in right} == pytest.approx(right)
    found = shell("score model.json t.csv --target z --weights w")
    assert found["mse"] == pytest.approx(np.average((design(X) @ THETA - Z) ** 2, weights=WEIGHT))


def test_fit_and_predict_print_the_textbooks_intervals(shell):
    found = shell(f"fit {FILE} --lam 0.1 --intervals --kind posterior --save model.json --out out")
    df, sigma2, posterior, _ = uncertainty()
    right = [df, sigma2, 1 - mse(THETA) / Y.var()]
    assert [found["df"], found["sigma2"], found["r2"]] == pytest.approx(right)
    for table in [pd.DataFrame(found["intervals"]), pd.read_csv("out/intervals.csv")]:
        assert list(table["feature"]) == ["intercept", *NAMES]
        assert_allclose(table["std_error"], np.sqrt(np.diag(posterior)))
    wrote("intervals.png", "held-out.csv")

    shell("predict model.json t.csv --interval 0.8 --kind posterior --keep shop,kind --out out")
    written = pd.read_csv("out/predictions.csv")
    errors = np.sqrt(sigma2 + np.sum(design(X) @ posterior * design(X), axis=1))
    right = stats.t.interval(0.8, N - df - 1, design(X) @ THETA, errors)
    assert_allclose(written[["y (lower)", "y (upper)"]].T, right)
    assert_array_equal(written[["shop", "kind"]], TABLE[["shop", "kind"]])


@slow
def test_fit_chooses_by_reml_and_for_groups(shell):
    found = shell(f"fit {FILE} --cv reml")
    assert [found["lam"]] == pytest.approx(best_lams(np.ones((N, 1)), X), rel=1e-3)
    assert found["cv_error"] == pytest.approx(np.mean((held_out(LOO, found["lam"]) - Y) ** 2))
    flags = "--penalty-factor a=0,b=0,c=0 --penalty-groups kinds=kind --penalty-groups shop"
    found = shell(f"fit {FILE},kind,shop --cv reml {flags}")
    lams = [found["group_lams"]["kinds"], found["group_lams"]["shop"]]
    assert lams == pytest.approx(best_lams(design(X), KINDS, SHOPS), rel=1e-2)
    assert found["search_converged"]


@pytest.mark.parametrize(
    ("flags", "splits"),
    [
        ("--shuffle --random-state 3", list(KFold(5, shuffle=True, random_state=3).split(X))),
        ("--groups kind", list(GroupKFold(4).split(X, Y, TABLE["kind"]))),
        ("--groups shop --cv loo", list(GroupKFold(6).split(X, Y, TABLE["shop"]))),
        ("--cv time:3", list(TimeSeriesSplit(3).split(X))),
    ],
)
def test_shuffled_grouped_and_forward_folds_give_the_error_of_refits(shell, flags, splits):
    right = np.nanmean((held_out(splits) - Y) ** 2)
    assert shell(f"fit {FILE} --lam 0.1 {flags}")["cv_error"] == pytest.approx(right)
    assert shell(f"path {FILE} --lams 0.1 {flags}")["cv_error"] == pytest.approx([right])


def test_held_out_predictions_are_written(shell):
    lam = shell(f"path {FILE} --lams 0.1,1 --cv time:3 --out out")["best_lam"]
    right = np.c_[1 + np.arange(N), Y, held_out(TimeSeriesSplit(3).split(X), lam)]
    assert_allclose(pd.read_csv("out/held-out.csv")[["row", "y", "y (held out)"]], right)


def test_compressed_sparse_and_partitioned_files_give_the_same_fit(shell):
    table = TABLE[[*NAMES, "y"]]
    text = table.to_csv(index=False)
    Path("f.csv.bz2").write_bytes(bz2.compress(text.encode()))
    Path("f.csv.xz").write_bytes(lzma.compress(text.encode()))
    header, body = text.split("\n", 1)
    Path("notes.csv").write_text(f"# Made up\n{header}\nm,kg,s,EUR\n{body}\nSource: none\n")
    for file in ["f.csv.bz2", "f.csv.xz", "notes.csv"]:
        agree(*named(shell(f"fit {file} --target y --lam 0.1")), THETA)

    for kind, rows in table.groupby(TABLE["kind"]):
        Path(f"parts/kind={kind}").mkdir(parents=True)
        pl.DataFrame(rows.to_dict("list")).write_parquet(f"parts/kind={kind}/rows.parquet")
    agree(*named(shell("fit parts --target y --lam 0.1")), solve(np.c_[X, KINDS]))

    dump_svmlight_file(X, Y, "f.svm", zero_based=False)
    agree(*named(shell("fit f.svm --lam 0.1 --save model.json")), THETA, 1e-7)
    assert shell("score model.json f.svm")["mse"] == pytest.approx(mse(THETA))


@slow
def test_the_training_flags_give_the_textbooks_steps(shell):
    def each(flags, rate=RATE):
        flags = f"{FILE} {TEXTBOOK_FLAGS} {flags}"
        one = f"--optimizer sgd --learning-rate {rate}"
        yield named(shell(f"fit {flags} --lam 0.1 {one}"))
        yield named(
            shell(f"compare {flags} --optimizers sgd --learning-rate {rate}")["runs"]["sgd"]
        )
        found = shell(f"path {flags} --lams 0.1 {one}")
        yield found["coefs"][0], found["intercepts"][0]

    for fit in each("--coef-init 1,-1,0 --average 5"):
        agree(*fit, descend(np.r_[0, START])[5:].mean(axis=0))
    for fit in each("", rate=f"decay:{RATE}:100"):
        agree(*fit, descend()[-1])


@slow
def test_compare_takes_seeds_and_a_test_file(shell):
    pd.DataFrame(np.c_[TEST], columns=[*NAMES, "y"]).to_csv("test.csv", index=False)
    flags = f"--optimizers sgd --precondition none --learning-rate {RATE} --steps 2 --tol 0"
    flags += " --batch-size 1 --sampling iid --seeds 0-2 --test test.csv --forecast --out out"
    run = shell(f"compare {FILE} {flags}")["runs"]["sgd"]
    assert run.keys() >= {"schedule", "momentum", "optimizer", "options", "tuning_time"}
    assert run["hessian"]["largest"] == pytest.approx(np.linalg.eigvalsh(HESSIAN)[-1])
    assert len(run["replicas"]) == 3
    for replica in run["replicas"]:
        coef, intercept = named(replica)
        assert is_a_run_of_two_steps(coef, intercept)
        assert replica["test_error"] == pytest.approx(mse(np.r_[intercept, coef], *TEST))
    wrote("compare.csv", "compare.png", "test-error.png")
    shell("compare t.csv --target y --features a,b --optimizers sgd --out out")
    wrote("contours.png")


@slow
def test_sweep_varies_a_hyperparameter_from_the_shell(shell):
    flags = f"--lams 0.1 --learning-rates 0.001,0.003,0.01 {TEXTBOOK_FLAGS} --coef-init 1,-1,0"
    found = shell(f"sweep {FILE} {flags} --over momentum=0,0.5 --test t.csv")
    last = np.array([descend(np.r_[0, START], 0.01, momentum)[-1] for momentum in [0, 0.5]])
    assert found["over"] == {"momentum": [0, 0.5]}
    assert_allclose(found["coefs"][0][2], last[:, 1:])
    assert_allclose(found["test_error"][0][2], mse(last))
    assert found["best"].items() >= {"learning_rate": 0.01, "momentum": 0.5}.items()
    flags = f"--lams 0.1 --learning-rates {RATE} --precondition none --steps 2 --tol 0"
    found = shell(f"sweep {FILE} {flags} --sampling iid --over batch_size=1,None")
    single, full = zip(found["coefs"][0][0], found["intercepts"][0][0])
    assert is_a_run_of_two_steps(*single)
    agree(*full, descend(steps=2)[-1])


@slow
def test_forecast_prints_the_mean_over_every_run(shell):
    flags = f"--optimizer sgd --precondition none --learning-rate {RATE} --steps 2 --batch-size 1"
    found = shell(f"forecast {FILE} --lam 0.1 {flags} --out out")
    gaps = [loss_gap(every_run(steps)).mean() for steps in range(3)]
    assert_allclose(found["loss_gap"], gaps)
    assert_allclose(found["bias"], loss_gap(descend(steps=2)))
    assert_allclose(np.add(found["bias"], found["variance"]), gaps)
    agree(*named(found), descend(steps=2)[-1])
    assert found["stable"] and found["stability_limit"] > RATE
    assert found.keys() >= {"hessian", "optimizer", "options"}
    assert_allclose(pd.read_csv("out/forecast.csv")["loss_gap"], gaps)
    wrote("forecast.png")


def test_numeric_scaling_and_the_direct_solver_in_the_shell(shell):
    flags = f"{FILE},kind --standardize numeric --solver direct"
    agree(*named(shell(f"fit {flags} --lam 0.1")), NUMERIC)
    found = shell(f"path {flags} --lams 0.1")
    agree(found["coefs"][0], found["intercepts"][0], NUMERIC)


def test_baselines_in_the_shell(shell):
    found = shell(f"fit {FILE},kind,shop --lam 0 --intervals --baseline kind=p --baseline shop=t")
    table = pd.DataFrame(found["intervals"]).set_index("feature").drop("intercept")
    assert_allclose(table.loc[["kind=p", "shop=t"], ["coef", "std_error"]], 0, atol=1e-12)
    rows = np.c_[X, KINDS[:, 1:], SHOPS[:, 1:]]
    right = np.c_[solve(rows, Y, 0.0), np.sqrt(np.diag(uncertainty(rows, 0.0)[2]))]
    assert_allclose(table.drop(["kind=p", "shop=t"])[["coef", "std_error"]], right[1:])


def test_variances_in_the_shell(shell):
    found = shell(f"fit {FILE},kind --cv reml --penalty-factor a=0,b=0,c=0")
    right = dict(zip(["rest", "residual"], variances(KINDS)))
    assert found["variances"] == pytest.approx(right, rel=1e-3)


def test_the_path_command_has_a_test_error(shell):
    pd.DataFrame(np.c_[TEST], columns=[*NAMES, "y"]).to_csv("test.csv", index=False)
    found = shell(f"path {FILE} --lams 0.1 --test test.csv")
    assert found["test_error"] == pytest.approx([mse(THETA, *TEST)])


def test_hidden_parquet_files_and_durations_are_left_out_and_delta_tables_refused(cli):
    table = TABLE[[*NAMES, "y"]].assign(wait=pd.to_timedelta(np.arange(N), "s"))
    Path("parts").mkdir()
    table.to_parquet("parts/rows.parquet")
    for name in ["_draft", ".copy"]:
        table[:5].to_parquet(f"parts/{name}.parquet")
    fit = ["fit", "parts", "--target", "y", "--lam", 0.1]
    agree(*named(cli(*fit, "--json").json), THETA)
    Path("parts/_delta_log").mkdir()
    Path("parts/_delta_log/00000000000000000000.json").write_text("{}")
    cli(*fit, code=2)


@pytest.mark.parametrize("command", ["compare", "path", "sweep", "forecast", "fit"])
def test_a_command_lists_its_flags(cli, command):
    assert "schedule" in cli(command, "--help").out


@slow
def test_every_command_takes_a_schedule(shell):
    right = descend(rate=RATE * SHAPES["linear"])[-1]
    flags = f"{FILE} {TEXTBOOK_FLAGS} --schedule linear"
    one = f"--optimizer sgd --learning-rate {RATE}"
    agree(*named(shell(f"fit {flags} --lam 0.1 {one}")), right)
    agree(*named(shell(f"forecast {flags} {one}")), right)
    run = shell(f"compare {flags} --optimizers sgd --learning-rate {RATE}")["runs"]["sgd"]
    agree(*named(run), right)
    found = shell(f"path {flags} --lams 0.1 {one}")
    agree(found["coefs"][0], found["intercepts"][0], right)
    found = shell(f"sweep {flags} --lams 0.1 --learning-rates {RATE}")
    agree(found["coefs"][0][0], found["intercepts"][0][0], right)


@slow
def test_tuning_in_the_shell(shell):
    flags = f"{FILE} {TEXTBOOK_FLAGS} --learning-rate 0.01 --optimizers sgd,momentum"
    tune = "--tune sgd:momentum=0,0.2,0.4 --tune momentum:momentum=0,0.8,1.3"
    runs = shell(f"compare {flags} {tune}")["runs"]
    agree(*named(runs["sgd"]), descend(rate=0.01, momentum=0.4)[-1])
    agree(*named(runs["momentum"]), descend(rate=0.01, momentum=0.8)[-1])
    assert [run["tuning_edges"] for run in runs.values()] == [["momentum"], []]


@slow
def test_the_forecast_command_has_a_test_error(shell):
    flags = f"--precondition none --learning-rate {RATE} --steps 2 --batch-size 1"
    found = shell(f"forecast {FILE} {flags} --test t.csv")
    assert_allclose(found["test_error"], [mse(every_run(steps)).mean() for steps in range(3)])

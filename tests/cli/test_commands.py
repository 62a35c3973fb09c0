"""Each command, against the library."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact, held_out, refit, table
from sklearn.model_selection import LeaveOneOut

import jaxridge
from jaxridge.cli.app import app

X, Y = table(30, 3)
FILE = ["t.csv", "--target", "y"]


@pytest.fixture(autouse=True)
def frame(cli):
    frame = pd.DataFrame(np.c_[X, Y], columns=["a", "b", "c", "y"])
    frame.to_csv("t.csv", index=False)
    return frame


def written(folder="out"):
    return sorted(file.name for file in Path(folder).iterdir())


def test_help_does_not_import_jax():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxridge", "--help"],
        capture_output=True, text=True, check=True,
    )  # fmt: skip
    imported = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "predict" in shown.stdout and "typer" in imported and "jax" not in imported


def test_importing_turns_on_no_cache_and_no_float64():
    script = (
        "import jax, jaxridge.cli.app; from jaxridge import *;"
        "print(jax.config.jax_compilation_cache_dir, jax.config.jax_enable_x64)"
    )
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    shown = subprocess.check_output([sys.executable, "-c", script], env=clean)
    assert shown.split() == [b"None", b"False"]


@pytest.mark.slow
def test_the_demo_reads_what_scikit_learn_loads(cli, diabetes):
    found = cli("demo", "--json").json["compare"]["exact"]["coef"]
    assert list(found.values()) == pytest.approx(refit(*diabetes, 0.1)[0][:, 0], rel=1e-10)


def test_demo(cli):
    assert cli("demo").out.count("converged") == 4
    assert written("jaxridge-demo") == ["compare.csv", "compare.png", "path.csv", "path.png"]


def test_compare(cli):
    done = cli("compare", *FILE, "--optimizers", "sgd,adam:b1=0.8", "--json", "--out", "out").json
    assert list(done["runs"]) == ["sgd", "adam:b1=0.8"]
    assert written() == ["compare.csv", "compare.png"]
    for fit in [done["exact"], *done["runs"].values()]:
        assert_allclose(list(fit["coef"].values()), exact(X, Y, 0.1)[0], rtol=1e-5)


def test_compare_with_a_radius(cli):
    radius = np.linalg.norm(exact(X, Y, 0.5)[0])
    done = cli("compare", *FILE, "--radius", radius, "--optimizer", "sgd", "--json", "--out", "out")
    assert done.json["runs"]["sgd"]["lam"] == pytest.approx(0.5, rel=1e-5)


def test_path(cli):
    done = cli("path", *FILE, "--lams", "1e-4:1:5", "--json", "--out", "out").json
    assert_allclose(done["cv_error"], held_out(X, Y, done["lams"], LeaveOneOut().split(X)))
    assert_allclose(pd.read_csv("out/path.csv")[["a", "b", "c"]], done["coefs"], rtol=1e-12)
    assert "1se" in cli("path", *FILE, "--cv", 5, "--degree", "1-2").out


def test_sweep(cli):
    done = cli(
        "sweep", *FILE, "--lams", 0.1, "--learning-rates", "0.3,30", "--json", "--out", "out"
    )
    assert done.json["status"] == [["converged", "diverged"]]
    assert written() == ["sweep.csv", "sweep.png"]


def test_fit_chooses_lam_and_the_degree(cli):
    done = cli("fit", *FILE, "--degree", "1,2", "--json", "--out", "out").json
    model = jaxridge.RidgeCV(degree=[1, 2]).fit(X, Y)
    assert (done["lam"], done["degree"]) == (pytest.approx(model.lam_), model.degree_)
    assert done["cv_error"] == pytest.approx(model.path_.cv_error.min())
    assert written() == ["coefficients.csv", "fit.png", "held-out.csv", "path.csv", "path.png"]


@pytest.mark.filterwarnings("always::jaxridge.ConvergenceWarning")
def test_fit_trains_and_keeps_no_diverged_model(cli):
    training = ["fit", *FILE, "--lam", 0.1, "--optimizer", "sgd"]
    assert "Status converged; method sgd" in cli(*training).out
    failed = cli(*training, "--learning-rate", 9, "--save", "model.json", code=1)
    assert "stability limit" in failed.err and not Path("model.json").exists()


def test_predict_matches_columns_by_name_and_keeps_the_order(cli, frame):
    frame["kind"] = ["p", "q", "NB"] * 10
    frame.to_csv("t.csv", index=False)
    cli("fit", *FILE, "--degree", 2, "--save", "model.json")
    new = frame.iloc[::-1, ::-1].drop(columns="y")
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    text = cli("predict", "model.json", "new.csv").out
    found = pd.read_csv(io.StringIO(text), converters={"y": float})["y"]
    assert_array_equal(found, jaxridge.load("model.json").predict(new))
    encoded = pd.get_dummies(frame.drop(columns="y")).to_numpy(float)
    right = jaxridge.RidgeCV(degree=2, passthrough=3).fit(encoded, Y).predict(encoded)
    assert_allclose(found, right[::-1], rtol=1e-9)

    new.assign(kind="z").to_csv("unseen.csv", index=False)
    assert "'z'" in cli("predict", "model.json", "unseen.csv", code=2).err
    new.drop(columns="b").to_csv("short.csv", index=False)
    assert "no column 'b'" in cli("predict", "model.json", "short.csv", code=2).err


def test_a_row_with_a_missing_value_keeps_its_place(cli, frame):
    cli("fit", *FILE, "--save", "model.json")
    frame.loc[1, "a"] = np.nan
    frame.to_csv("new.csv", index=False)
    assert not cli("predict", "model.json", "new.csv", code=2).out
    found = cli("predict", "model.json", "new.csv", "--drop-missing", "--json").json["predictions"]
    assert len(found) == 30 and found.index(None) == 1


def test_names_stay_text_wherever_they_go(cli, frame):
    names = ["$a^$ [bold]", "=1+1", 'it\'s "b"; --', "价格"]
    frame.set_axis(names, axis=1).to_csv("t.csv", index=False)
    done = cli("fit", "t.csv", "--target", "价格", "--out", "out", "--save", "model.json")
    assert all(name in done.out for name in names)
    assert pd.read_csv("out/coefficients.csv")["feature"][2] == "'=1+1"
    assert jaxridge.load("model.json").features_ == names[:3]
    assert cli("predict", "model.json", "t.csv").out.startswith("价格\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv", "--target", "y"], "no file absent.csv"),
        (["fit", *FILE, "--lam", -1], "non-negative"),
        (["fit", *FILE, "--lam", 1, "--radius", 1], "only one"),
        (["fit", *FILE, "--steps", 5], "--optimizer"),
        (["fit", *FILE, "--save", "t.csv"], "overwrite"),
        (["fit", *FILE, "--degree", 9000], "memory"),
        (["compare", *FILE, "--optimizer", "adma"], "'adam'"),
        (["compare", *FILE, "--degree", "1,2"], "degree"),
        (["path", *FILE, "--cv", "lol"], "loo"),
        (["path", *FILE, "--out", "t.csv"], "folder"),
        (["sweep", *FILE, "--lams", "x"], "--lams"),
        (["predict", "t.csv", "t.csv"], "not a saved model"),
    ],
)
def test_bad_input_exits_with_two_and_the_cause(cli, arguments, cause):
    assert cause in cli(*arguments, code=2).err


def test_compare_and_sweep_record_the_error_on_a_test_file(cli):
    X, y = table(60, 2)
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": ["p", "q", "r"] * 20, "y": y})
    rows[:40].to_csv("train.csv", index=False)
    rows[40:].iloc[:, ::-1].to_csv("test.csv", index=False)
    F = np.c_[X, np.tile(np.eye(3), (20, 1))]
    coef, intercept = exact(F[:40], y[:40], 0.1)
    right = np.mean((F[40:] @ coef + intercept - y[40:]) ** 2)
    flags = ["train.csv", "--target", "y", "--test", "test.csv", "--json"]
    run = cli("compare", *flags, "--optimizers", "sgd").json["runs"]["sgd"]
    assert_allclose(run["test_error"], right, 1e-4)
    cells = ["--lams", "0.1", "--learning-rates", "0.2", "--over", "batch_size=8,None"]
    assert_allclose(np.ravel(cli("sweep", *flags, *cells).json["test_error"])[1], right, 1e-4)


def test_each_flag_has_the_name_of_its_option():
    for command in typer.main.get_command(app).commands.values():
        for option in command.params:
            if option.param_type_name == "option":
                assert f"--{option.name.replace('_', '-')}" in option.opts


def test_compare_takes_settings_by_label(cli):
    flags = ["--optimizers", "sgd,sgd:momentum=0.5", "--steps", "5", "--schedule", "sgd=cosine"]
    rates = ["--learning-rate", "sgd=0.1,sgd:momentum=0.5=0.2"]
    runs = cli("compare", *FILE, *flags, *rates, "--json").json["runs"].values()
    assert [(run["learning_rate"], run["schedule"]) for run in runs] == [
        (0.1, "cosine"),
        (0.2, None),
    ]

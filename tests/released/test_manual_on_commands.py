"""What the released manuals say of the commands and their files."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from first_table import (
    COEF,
    FILE,
    GROUPS,
    INTERCEPT,
    LAMS,
    LOO,
    LOO_NAME,
    METHODS,
    NAMES,
    RADIUS,
    RELEASED,
    TABLE,
    TOGETHER,
    TOGETHER_FLAGS,
    TRAINING_FLAGS,
    WEIGHT,
    YY,
    N,
    X,
    Y,
    agree,
    fits,
    minibatch_fit,
    read_csv,
    recorded,
    squares,
)
from numpy.testing import assert_allclose
from oracles import exact, held_out, refit, relative
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold
from textbook import named, wrote

import jaxridge
from jaxridge import (
    ridge_path,
)

slow = pytest.mark.slow
may_miss = pytest.mark.filterwarnings("ignore::jaxridge.ConvergenceWarning")
pytestmark = pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")


NEW = read_csv(RELEASED / "new.csv")


def text_frame(saved):
    return NEW[[name for name in saved["inputs"] if "=" not in name] + list(saved["categories"])]


def test_a_released_model_remembers_how_its_file_was_written(cli):
    model, right = RELEASED / "commas.json", recorded("predictions")["commas"]
    gap = NEW.assign(age=NEW["age"].mask(NEW.index == 1, -200))
    gap.to_csv("new.csv", index=False, sep=";", decimal=",")
    cli("predict", model, "new.csv", code=2)
    found = cli("predict", model, "new.csv", "--drop-missing", "--json").json["predictions"]
    assert found.pop(1) is None and found == pytest.approx([right[0], *right[2:]], rel=1e-12)
    Path("doubt.csv").write_text("size;age;region\n1.200;3;north\n2.500;4;south\n")
    assert "--decimal" in cli("predict", model, "doubt.csv", code=2).err


@pytest.mark.parametrize("name", ["categories", "targets", "radius"])
def test_the_same_command_fits_the_same_model(cli, name):
    flags = {
        "categories": "price --features size,age,region,grade --categorical grade --lam 0.05",
        "targets": "price,rent --features size,age,region --degree 2 --standardize --per-target",
        "radius": "price --features size,age --radius 2",
    }
    cli("fit", RELEASED / "train.csv", "--target", *flags[name].split(), "--save", "model.json")
    model, saved = jaxridge.load("model.json"), recorded(name)
    assert list(model.features_) == saved["features"]
    assert_allclose(model.predict(text_frame(saved)), recorded("predictions")[name], rtol=1e-7)


@pytest.fixture
def shell(cli):
    TABLE.to_csv("t.csv", index=False)
    return cli


def test_fit_prints_the_exact_coefficients(shell):
    found = fits(shell, "t.csv")
    assert list(found["coef"]) == NAMES and found["method"] in METHODS and found["digits"] > 10
    expected = {"lam": 0.1, "n_rows": N, "degree": 1, "cv": LOO_NAME, "status": "converged"}
    assert {key: found[key] for key in expected} == expected
    assert found["cv_error"] == pytest.approx(held_out(X, Y, [0.1], LOO)[0])
    assert shell("fit", *FILE, "--radius", RADIUS, "--json").json["lam"] == pytest.approx(0.1)
    fits(shell, "t.csv", *TOGETHER_FLAGS, right=exact(X, Y, 0.1, **TOGETHER))
    right = exact(X, Y, 0.1, degree=2, fit_intercept=False)
    fits(shell, "t.csv", "--degree", 2, "--no-fit-intercept", right=right)


def test_fit_chooses_the_lam_that_refits_choose(shell):
    lams = np.geomspace(1e-3, 10, 9)
    errors = held_out(X, Y, lams, KFold(5).split(X))
    found = shell("fit", *FILE, "--lams", "1e-3:10:9", "--cv", 5, "--json").json
    assert [found["lam"], found["cv_error"]] == pytest.approx([lams[errors.argmin()], errors.min()])
    found = shell("fit", *FILE, "--rule", "1se", "--cv", "loo", "--json").json
    assert found["lam"] == pytest.approx(ridge_path(X, Y).lam_1se)
    TABLE.assign(y=Y + 5 * X[:, 0] * X[:, 1]).to_csv("t.csv", index=False)
    for degrees in ["1,2", "1-2"]:
        assert shell("fit", *FILE, "--degree", degrees, "--json").json["degree"] == 2


@slow
def test_fit_and_path_write_their_files(shell):
    TABLE.rename(columns={"b": "=b"}).to_csv("t.csv", index=False)
    assert "=b" in shell("fit", *FILE, "--out", "fit").out
    wrote("coefficients.csv", "fit.png", "path.csv", "path.png", folder="fit")
    assert "'=b" in Path("fit/coefficients.csv").read_text()
    assert shell("path", *FILE, "--out", "path").out
    wrote("path.csv", "path.png", folder="path")


def test_predict_writes_the_models_predictions(shell):
    shell("fit", *FILE, "--lam", 0.1, "--save", "model.json")
    right = X @ COEF + INTERCEPT
    TABLE.iloc[::-1, 2::-1].to_csv("new.csv", index=False)
    assert not shell("predict", "model.json", "new.csv", "--out", "out").out
    assert_allclose(read_csv("out/predictions.csv")["y"], right[::-1])
    lines = Path("t.csv").read_text().splitlines()
    Path("new.csv").write_text("\n".join([*lines[:2], ",,,", lines[2], "", *lines[3:], ""]))
    found = shell("predict", "model.json", "new.csv", "--json").json["predictions"]
    assert found == pytest.approx([right[0], None, *right[1:]])


def test_path_prints_the_exact_path(shell):
    found = shell("path", *FILE, "--lams", ",".join(map(str, LAMS)), "--json").json
    path = ridge_path(X, Y, LAMS)
    assert (found["features"], found["degree"], found["cv"]) == (NAMES, 1, LOO_NAME)
    for field in ["lams", "coefs", "intercepts", "df", "radius", "train_error", "cv_error"]:
        assert_allclose(found[field], getattr(path, field))
    for field in ["cv_se", "lam_min", "lam_1se", "best_lam"]:
        assert_allclose(found[field], getattr(path, field))
    for grid, values in [("df", [1, 2]), ("radius", [0.1, 0.2]), ("fraction", [0.2, 0.5])]:
        found = shell("path", *FILE, f"--{grid}", ",".join(map(str, values)), "--json").json
        assert_allclose(found["lams"], ridge_path(X, Y, **{grid: values}).lams)
    flags = ["--cv", "gcv", "--rule", "1se", "--degree", "1-2", "--no-fit-intercept", "--json"]
    found = shell("path", *FILE, *flags).json
    path = ridge_path(X, Y, cv="gcv", rule="1se", degree=[1, 2], fit_intercept=False)
    assert [found["best_lam"], found["degree"]] == pytest.approx([path.best_lam, path.degree])
    TABLE.assign(z=YY[:, 1]).to_csv("t.csv", index=False)
    found = shell("path", "t.csv", "--target", "y,z", "--per-target", "--json").json
    assert_allclose(found["best_lam"], ridge_path(X, YY, per_target=True).best_lam)


@slow
def test_compare_prints_each_run(shell):
    flags = ["--optimizers", "sgd,adam:b1=0.8", "--json", "--out", "out"]
    found = shell("compare", *FILE, *flags).json
    agree(*named(found["exact"]), (COEF, INTERCEPT))
    assert list(found["runs"]) == ["sgd", "adam:b1=0.8"]
    for run in found["runs"].values():
        agree(*named(run), (COEF, INTERCEPT), 1e-5)
        assert (run["status"], run["lam"], run["advice"]) == ("converged", 0.1, None)
        assert run["coef_error"] <= 1e-6 and run["precondition"] == "diagonal"
        assert run.keys() >= {"loss_gap", "steps", "evaluations", "tuning_steps", "learning_rate"}
        assert run.keys() >= {"predicted_rate", "time", "compile_time"}
    wrote("compare.csv", "compare.png")
    found = shell("compare", *FILE, "--optimizers", "sgd", "--radius", RADIUS, "--json").json
    assert found["runs"]["sgd"]["lam"] == pytest.approx(0.1, rel=1e-4)


@slow
@may_miss
def test_every_command_takes_the_model_and_training_flags(shell):
    def each(*flags, rate):
        flags, one = [*FILE, *flags, "--json"], ["--optimizer", "sgd", "--learning-rate", rate]
        yield named(shell("fit", *flags, "--lam", 0.1, *one).json)
        found = shell("compare", *flags, "--lam", 0.1, "--optimizers", *one[1:]).json
        yield named(found["runs"]["sgd"])
        found = shell("path", *flags, "--lams", 0.1, *one).json
        assert len(found["status"]) == len(found["coef_error"]) == 1
        yield found["coefs"][0], found["intercepts"][0]
        found = shell("sweep", *flags, "--lams", 0.1, *one[:2], "--learning-rates", rate).json
        yield found["coefs"][0][0], found["intercepts"][0][0]

    for fit in each(*TOGETHER_FLAGS, *TRAINING_FLAGS, rate=0.5):
        agree(*fit, exact(X, Y, 0.1, **TOGETHER), 1e-6)
    flags = ["--drop", "b,c", "--degree", 3, "--no-fit-intercept", *TRAINING_FLAGS]
    for fit in each(*flags, rate=0.5):
        agree(*fit, exact(X[:, :1], Y, 0.1, degree=3, fit_intercept=False), 1e-6)
    coef, intercept = minibatch_fit(7)
    for fit in each("--batch-size", 8, "--random-state", 7, "--steps", 14, "--tol", 0, rate=0.05):
        agree(*fit, (coef, intercept))


@slow
@may_miss
def test_sweep_prints_each_cell(shell):
    flags = ["--optimizer", "sgd", "--lams", 0.1, "--learning-rates", 0.05, "--seeds", "6-7"]
    flags += ["--batch-size", 8, "--steps", 14, "--tol", 0, "--json", "--out", "out"]
    flags += ["--precondition", "diagonal"]
    found = shell("sweep", *FILE, *flags).json
    request = {"lams": [0.1], "learning_rates": [0.05], "seeds": [6, 7], "optimizer": "sgd"}
    assert found.items() >= (request | {"precondition": "diagonal"}).items()
    assert found["steps"] == [[[14, 14]]] and found["status"] == [[["max_steps"] * 2]]
    coef, intercept = minibatch_fit(7)
    agree(found["coefs"][0][0][1], found["intercepts"][0][0][1], (coef, intercept))
    assert found["coef_error"][0][0][1] == pytest.approx(relative(coef, COEF))
    assert "stability_limit" in found
    wrote("sweep.csv", "sweep.png")


@slow
def test_the_demo_runs_and_writes_its_files(cli):
    found = cli("demo", "--json").json["compare"]["exact"]
    right = refit(*load_diabetes(return_X_y=True, scaled=False), 0.1)
    agree(*named(found), (right[0][:, 0], right[1]))
    wrote("compare.csv", "compare.png", "path.csv", "path.png", folder="jaxridge-demo")


@slow
@may_miss
def test_a_fit_that_diverges_exits_with_one(shell):
    shell("fit", *FILE, "--lam", 0.1, "--optimizer", "sgd", "--learning-rate", 30, code=1)


def test_bad_input_exits_with_two(shell):
    text = Path("t.csv").read_text()
    shell("fit", "absent.csv", "--target", "y", code=2)
    shell("fit", *FILE, "--lam", -1, code=2)
    shell("fit", *FILE, "--save", "t.csv", code=2)
    assert Path("t.csv").read_text() == text
    lines = text.splitlines()
    for row, cause in [("1,2,3", ""), ("1,2,3,4,5", ""), ("1,2.5kg,3,4", "2.5kg"), ("1,,3,4", "")]:
        Path("t.csv").write_text("\n".join([*lines[:15], row, *lines[15:], ""]))
        assert cause in shell("fit", *FILE, code=2).err


def test_each_kind_of_file_gives_the_same_fit(shell):
    text = Path("t.csv").read_text()
    Path("t.tsv.gz").write_bytes(gzip.compress(text.replace(",", "\t").encode()))
    Path("aligned.txt").write_text(TABLE.to_string(index=False, float_format="{:.17g}".format))
    pl.DataFrame(TABLE.to_dict("list")).write_parquet("t.parquet")
    TABLE[:10].to_csv("part1.csv", index=False)
    TABLE[10:].to_csv("part2.csv", index=False)
    for files in ["t.tsv.gz", "aligned.txt", "t.parquet", "part1.csv part2.csv", "part*.csv"]:
        fits(shell, *files.split())
    with pd.ExcelWriter("t.xlsx") as book:
        TABLE[:10].to_excel(book, sheet_name="few", index=False)
        TABLE.to_excel(book, sheet_name="all", index=False)
    for sheet in ["all", 2]:
        fits(shell, "t.xlsx", "--sheet", sheet)


@slow
def test_standard_input_gives_the_same_fit(shell):
    command = [sys.executable, "-m", "jaxridge", "fit", "-", "--target", "y", "--lam", "0.1"]
    out = subprocess.check_output([*command, "--json"], input=Path("t.csv").read_bytes())
    agree(*named(json.loads(out)), (COEF, INTERCEPT))


def test_the_flags_of_a_file_are_obeyed(shell):
    text = Path("t.csv").read_text()
    for flag, sep in [("|", "|"), ("tab", "\t"), ("space", " ")]:
        Path("f.txt").write_text(text.replace(",", sep))
        fits(shell, "f.txt", "--sep", flag, "--decimal", ".")
    TABLE.to_csv("f.csv", index=False, sep=";", decimal=",")
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--decimal", ",")
    for encoding in ["cp1252", "utf-16"]:
        TABLE.rename(columns={"a": "é"}).to_csv("f.csv", index=False, encoding=encoding)
        assert "é" in fits(shell, "f.csv", "--encoding", encoding)["coef"]
    Path("f.csv").write_text("A title\nand a second line\n" + text)
    fits(shell, "f.csv")
    fits(shell, "f.csv", "--skip", 2, "--header")
    TABLE.to_csv("f.csv", index=False, header=False)
    fits(shell, "f.csv", "--no-header", target=4)

    thousands = 1001 + 37 * np.arange(N)
    TABLE.assign(a=[f"{value:,}" for value in thousands]).round(2).to_csv("f.csv", index=False)
    assert "--decimal" in shell("fit", "f.csv", "--target", "y", code=2).err
    right = exact(np.c_[thousands, X[:, 1:].round(2)], Y.round(2), 0.1)
    fits(shell, "f.csv", "--decimal", ".", right=right)


def test_missing_values_are_refused_or_dropped(shell):
    marks = ["", "?", "NA", "n/a", "#N/A", "NaN", "<NA>", "NULL", "-200", "lost"]
    with Path("t.csv").open("a") as file:
        file.writelines([*(f"1,{mark},3,4\n" for mark in marks), "1,2,3,4\n"])
    flags = ["--na", -200, "--na", "lost"]
    shell("fit", *FILE, *flags, code=2)
    right = exact(np.r_[X, [[1, 2, 3]]], np.r_[Y, 4], 0.1)
    assert fits(shell, "t.csv", *flags, "--drop-missing", right=right)["n_rows"] == N + 1


def test_flags_choose_the_columns(shell):
    TABLE.assign(w=WEIGHT, z=YY[:, 1]).to_csv("f.csv", index=False)
    fits(shell, "f.csv", "--features", "A, b,c", target=" Y")
    fits(shell, "f.csv", "--drop", "z", "--weights", "w", right=exact(X, Y, 0.1, WEIGHT))
    found = shell("fit", "f.csv", "--target", "y,z", "--drop", "w", "--lam", 0.1, "--json").json
    for target, y in zip("yz", YY.T):
        agree(list(found["coef"][target].values()), found["intercept"][target], exact(X, y, 0.1))

    dates = pd.date_range("2020-01-01", periods=N)
    TABLE.assign(day=dates, key=[f"id-{i}" for i in range(N)], empty="").to_csv("f.csv")
    assert list(fits(shell, "f.csv")["coef"]) == NAMES
    TABLE.to_csv("f.csv", index_label=False)
    assert list(fits(shell, "f.csv")["coef"]) == NAMES


def test_text_columns_become_categories(shell):
    TABLE.assign(kind=np.array(["p", "q", "r"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[squares(X), np.eye(3)[GROUPS]], Y, 0.1)
    found = fits(shell, "f.csv", "--degree", 2, "--save", "model.json", right=right)
    assert list(found["coef"])[-3:] == ["kind=p", "kind=q", "kind=r"]
    TABLE.assign(kind="unheard").to_csv("new.csv", index=False)
    assert "unheard" in shell("predict", "model.json", "new.csv", code=2).err
    TABLE.assign(kind=np.array(["1", "2", "NA"])[GROUPS]).to_csv("f.csv", index=False)
    right = exact(np.c_[X, np.eye(3)[GROUPS]], Y, 0.1)
    assert "kind=NA" in fits(shell, "f.csv", "--categorical", "kind", right=right)["coef"]

"""What the figures draw, where they draw it, and how a notebook shows them."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from oracles import table

import jaxridge
from jaxridge import Ridge, compare, ridge_path


def lines(axis):
    return {line.get_label(): line.get_ydata() for line in axis.lines}


def test_a_standardised_path_ranks_and_draws_standardised_coefficients(diabetes):
    X, y = diabetes
    X = X * np.r_[1e-6, np.ones(9)]  # the raw coefficient of x0 is now by far the largest
    path = ridge_path(X, y, [0.01, 0.1, 1], standardize=True, cv=None)
    axis = path.plot().axes[0]
    scaled = ridge_path(X / X.std(axis=0), y / y.std(), path.lams, cv=None).coefs[
        np.argsort(path.lams)
    ]
    drawn = lines(axis)
    assert list(drawn) == [f"x{j}" for j in np.argsort(-abs(scaled).max(axis=0))]
    assert drawn["x0"] == pytest.approx(scaled[:, 0]) and "standardised" in axis.get_ylabel()


@pytest.mark.filterwarnings("ignore::jaxridge.GridEdgeWarning")
def test_a_path_draws_the_error_of_the_target_that_it_draws(diabetes):
    X, y = diabetes
    lams, Y = [0.01, 0.1, 1, 10], np.c_[y, X[:, 2] / 100 + y / 1000]
    both, alone = (ridge_path(X, t, lams).plot(i).axes[1] for t, i in [(Y, "y1"), (Y[:, 1], 0)])
    assert both.lines[2].get_ydata() == pytest.approx(alone.lines[2].get_ydata())
    bands = [axis.collections[0].get_paths()[0].vertices for axis in (both, alone)]
    assert bands[0] == pytest.approx(bands[1]) and "y1" in both.get_ylabel()
    assert "all targets" in both.lines[0].get_label()
    with pytest.raises(ValueError, match="target"):
        ridge_path(X, Y, lams).plot(2)


def test_a_path_and_a_table_mean_the_same_by_standardised(diabetes):
    drawn = lines(ridge_path(*diabetes, [0.1], standardize=True, cv=None).plot().axes[0])
    table = Ridge(0.1, standardize=True).fit(*diabetes).coef_table().to_frame()
    assert np.ravel([*drawn.values()]) == pytest.approx(table["standardised"][list(drawn)].tolist())


def test_a_path_of_spectra_is_scaled_to_the_coefficients_near_the_chosen_lam(gasoline):
    path = ridge_path(*gasoline)
    low, high = path.plot().axes[0].get_ylim()
    chosen = path.coefs[path.lams == path.lam_min]
    assert low < chosen.min() and chosen.max() < high < low + 4 * np.ptp(chosen)


def test_legends_and_offsets_cover_nothing(diabetes):
    X, y = diabetes
    figure = ridge_path(X, 1e7 * y, degree=[1, 2]).plot()
    figure.draw_without_rendering()
    for axis in figure.axes:
        assert axis.yaxis.get_offset_text().get_text() == ""
        ticks = [label.get_text() for label in axis.get_yticklabels()]
        assert len(set(ticks)) == len(ticks)
        box = axis.get_legend().get_window_extent()
        assert not any(box.overlaps(other.get_window_extent()) for other in figure.axes)


def test_ax_is_drawn_on_and_nothing_else_changes(diabetes):
    figure, (mine, theirs) = plt.subplots(1, 2)
    theirs.loglog([1, 1e6])
    formatter, settings = theirs.yaxis.get_major_formatter(), dict(mpl.rcParams)
    path = ridge_path(*diabetes)
    assert path.plot(ax=mine) is figure and plt.get_fignums() == [figure.number]
    assert len(mine.lines) == 12 and theirs.yaxis.get_major_formatter() is formatter
    assert dict(mpl.rcParams) == settings
    with pytest.raises(ValueError, match="ax must be a Matplotlib Axes"):
        path.plot(ax=figure)


def test_the_fitted_curve_is_the_models_prediction():
    x = np.linspace(0, 2, 9)[:, None]
    Y = np.c_[x, np.exp(x)]
    model = Ridge(0.01, degree=3).fit(x, Y)
    fit, residuals = model.plot(x, Y, "y1").axes
    grid, curve = fit.lines[0].get_data()
    assert (grid[0], grid[-1]) == (0, 2)
    assert curve == pytest.approx(model.predict(grid[:, None])[:, 1])
    dots = np.asarray(residuals.collections[0].get_offsets())
    assert dots[:, 1] == pytest.approx((Y - model.predict(x))[:, 1])
    with pytest.raises(ValueError, match="NaN"):
        model.plot(x, Y * np.nan)


@pytest.mark.parametrize("pair", [(2, 8), ("x2", "intercept")])
def test_the_ball_and_the_contour_that_touches_it_pass_through_the_solution(diabetes, pair):
    X, y = diabetes
    result = compare(X, y, 0.5, optimizers="sgd", standardize=True)
    axis, exact = result.plot_contours(*pair).axes[0], result.exact
    best, places = np.r_[exact.coef, exact.intercept], [2, 8 if pair[1] == 8 else 10]

    def along(contour):
        points = np.tile(best, (len(contour.get_paths()[0].vertices), 1))
        points[:, places] = contour.get_paths()[0].vertices
        w, b = np.vstack([best, points])[:, :-1], np.r_[best[-1], points[:, -1]]
        errors = w @ X.T + b[:, None] - y
        mse = (errors**2).mean(axis=1) if places[1] == 10 else errors.var(axis=1)
        return np.linalg.norm(w * X.std(axis=0), axis=1), mse

    *_, ball, touching = axis.collections
    radius, mse = along(ball)[0], along(touching)[1]
    assert radius == pytest.approx(radius[0], rel=1e-4) and mse == pytest.approx(mse[0], rel=1e-3)
    assert along(ball)[1].min() >= mse[0] * (1 - 1e-4)
    assert lines(axis)["sgd"][-1] == pytest.approx(best[places[1]], rel=1e-4)
    with pytest.raises(ValueError, match="different features"):
        result.plot_contours(2, "x2")


@pytest.mark.slow
def test_a_notebook_shows_each_figure_once(monkeypatch):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = {
        "import jaxridge as j\np = j.make_problem(30, 2)\npath = j.ridge_path(p.X, p.y)": 0,
        "path.plot()": 1,
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);": 1,
        "figure = path.plot()": 1,
        "path.plot()\npath.plot()": 2,
        "path.plot()\nplt.show()": 1,
        "_, ax = plt.subplots()\npath.plot(ax=ax)": 1,
    }
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
    nbclient.NotebookClient(notebook, timeout=300).execute()
    shown = [sum("image/png" in o.get("data", {}) for o in cell.outputs) for cell in notebook.cells]
    assert shown == list(cells.values())


def test_a_path_of_one_lam_has_a_decade_on_each_side(diabetes):
    figure = ridge_path(*diabetes, [0.03]).plot()
    assert [axis.get_xlim() for axis in figure.axes] == [pytest.approx((0.003, 0.3))] * 2


def test_many_runs_get_a_ranking_with_error_bars_and_few_colours():
    rates = {f"rate {rate:g}": rate for rate in [0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 50]}
    options = {"learning_rate": rates, "steps": 50, "batch_size": 8, "seeds": range(3)}
    with pytest.warns(jaxridge.ConvergenceWarning):
        result = jaxridge.compare(*table(), 0.1, optimizers=dict.fromkeys(rates, "sgd"), **options)
    curves, ranking = result.plot(show="loss_gap").axes
    order = list(result.ranking().index)
    assert [label.get_text() for label in ranking.get_yticklabels()] == order
    assert [text.get_text() for text in ranking.texts] == ["diverged"]
    points = [bar.lines[0].get_xdata()[0] for bar in ranking.containers]
    assert points == result.ranking()["mean"].tolist()[:-1]
    assert set(curves.get_legend_handles_labels()[1]) == {*order[:4], "3 others"}


def test_a_slow_theory_is_given_in_steps():
    X, y = table()
    result = jaxridge.compare(X, y, 0.1, optimizers="sgd", learning_rate=1e-7, steps=20)
    labels = result.plot().axes[0].get_legend_handles_labels()[1]
    assert any("÷10 in" in label for label in labels) and not any("×1" in each for each in labels)


def test_a_trained_path_shows_its_test_error_its_points_and_what_is_cropped():
    X, y = table()
    X = np.c_[X, X[:, 0] + 1e-3 * np.cos(np.arange(len(X)) ** 2)]
    lams = np.geomspace(1e-9, 10, 11)
    path = jaxridge.ridge_path(X[:30], y[:30], lams, test=(X[30:], y[30:]), optimizer="momentum")
    trace, errors = path.plot().axes[:2]
    lines = {line.get_label(): line for line in errors.lines}
    assert lines["test error, trained"].get_ydata().tolist() == path.test_error.tolist()
    named = {line.get_color() for line in trace.lines if line.get_label().startswith("x")}
    assert named < {line.get_color() for line in trace.lines if line.get_marker() == "o"}
    assert "cropped, reaching 434" in trace.texts[0].get_text()

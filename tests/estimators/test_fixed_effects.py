"""Unpenalised categories, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import wages

from jaxridge import DataWarning, Ridge, RidgeCV, load

pytestmark = pytest.mark.filterwarnings("error::jaxridge.DataWarning")

FRAME = wages()
Y = FRAME["wage"]
WEIGHT = 1 + np.arange(len(Y)) % 4


def unpenalised(how, columns, **options):
    if how == "lam 0":
        return Ridge(0, **options)
    return Ridge(1.0, penalty_factor=dict.fromkeys(columns, 0), **options)


@pytest.mark.parametrize("how", ["lam 0", "factor 0"])
@pytest.mark.parametrize("weight", [np.ones(len(Y)), WEIGHT], ids=["even", "weighted"])
@pytest.mark.parametrize("factors", [["school"], ["school", "region"]], ids=len)
def test_levels_differences_and_bands(how, weight, factors, tmp_path):
    X = FRAME[["age", *factors]]
    fitted = unpenalised(how, X).fit(X, Y, weight)
    fitted.save(tmp_path / "m.json", intervals=True)

    def theirs(coding):
        terms = " + ".join(f"C({name}, {coding})" for name in factors)
        return smf.wls(f"wage ~ age + {terms}", FRAME, weights=weight).fit()

    def same(ours, right, names):
        table = np.c_[right.params, right.bse, right.conf_int()]
        order = ["intercept", *names, "age"]
        assert_allclose(ours.to_frame().loc[order].iloc[1:, :4], table[1:], rtol=1e-8)

    levels = [[f"{name}={level}" for level in sorted(set(X[name]))] for name in factors]
    about_mean = theirs("Sum")
    for model in (fitted, load(tmp_path / "m.json")):
        same(model.coef_table(), about_mean, [name for each in levels for name in each[:-1]])
        table = model.coef_table(baseline={name: min(X[name]) for name in factors})
        same(table, theirs("Treatment"), [name for each in levels for name in each[1:]])
        assert not table.to_frame().loc[levels[0][0]].any()
        assert_allclose(model.covariance()[0, 0], about_mean.bse["Intercept"] ** 2, rtol=1e-8)
        assert_allclose(model.covariance("sampling"), model.covariance(), atol=1e-10)
        bands = about_mean.get_prediction(X, weights=weight)
        for noise in (True, False):
            ends = model.predict_interval(X, noise=noise, sample_weight=weight)
            assert_allclose(np.transpose(ends), bands.conf_int(obs=noise), rtol=1e-8)


@pytest.mark.parametrize("options", [{"standardize": True}, {"fit_intercept": False}], ids=str)
def test_the_covariance_is_that_of_the_levels_as_they_are_reported(options):
    """The fit is linear in y, so a target for each row gives its map from y."""
    X = FRAME[["age", "school", "region"]]
    linear = Ridge(0, **options).fit(X, np.eye(len(X)))
    rows = np.c_[linear.intercept_, linear.coef_][:, int(not linear.fit_intercept) :]
    model = Ridge(0, **options).fit(X, Y)
    assert_allclose(model.covariance(), model.sigma2_ * rows.T @ rows, atol=1e-10)


def test_fixed_effects_beside_a_random_one():
    X = FRAME[["age", "school", "region"]]
    model = RidgeCV(cv="reml", penalty_factor={"age": 0, "school": 0}).fit(X, Y)
    right = smf.mixedlm("wage ~ age + school", FRAME, groups="region").fit(gtol=1e-10)
    table = model.coef_table(baseline={"school": "BA"}).to_frame()
    names = [*model.features_[2:5], "age"]
    assert_allclose(table.loc[names, "coef"], right.fe_params[1:], rtol=1e-5)
    assert_allclose(table.loc[names, "std_error"], right.bse_fe[1:], rtol=1e-2)
    between = right.cov_re.iloc[0, 0]
    assert model.variances_ == pytest.approx({"rest": between, "residual": right.scale}, rel=1e-4)
    coded = pd.concat([pd.get_dummies(X["school"]).iloc[:, 1:], X[["age", "region"]]], axis=1)
    regular = Ridge(model.lam_, penalty_factor=dict.fromkeys(coded.columns[:4], 0)).fit(coded, Y)
    assert_allclose(
        table.loc[[*names, *model.features_[5:]]].iloc[:, :4],
        regular.coef_table().to_frame().iloc[1:, :4],
        rtol=1e-8,
    )


def test_two_fixed_factors_beside_a_random_one_are_as_with_dummy_columns():
    X = FRAME[["school", "region"]].assign(older=np.where(FRAME["age"] > 40, "yes", "no"))
    coded = pd.get_dummies(X, columns=["school", "older"], drop_first=True)
    ours = RidgeCV(cv="reml", penalty_factor={"school": 0, "older": 0}).fit(X, Y)
    right = RidgeCV(cv="reml", penalty_factor=dict.fromkeys(coded.columns[1:], 0)).fit(coded, Y)
    assert ours.variances_ == pytest.approx(right.variances_, rel=1e-8)
    table = ours.coef_table(baseline={"school": "BA", "older": "no"}).to_frame()
    theirs = right.coef_table().to_frame()[1:].rename(lambda name: name.replace("_", "="))
    assert_allclose(table.loc[theirs.index], theirs, rtol=1e-8)


def test_the_variances_do_not_depend_on_the_unit_of_the_weights():
    X = FRAME[["age", "region"]]
    first, second = (
        RidgeCV(cv="reml", penalty_factor={"age": 0}).fit(X, Y, weight).variances_
        for weight in (WEIGHT, 10 * WEIGHT)
    )
    assert second == pytest.approx({"rest": first["rest"], "residual": 10 * first["residual"]})
    assert not hasattr(RidgeCV().fit(X, Y), "variances_")


@pytest.mark.parametrize("how", ["lam 0", "factor 0"])
def test_a_number_that_the_levels_explain_is_refused_by_name(how):
    X = FRAME[["age", "school"]].assign(years=FRAME["school"].map(lambda name: ord(name[0]) / 7))
    model = unpenalised(how, X).fit(X, Y)
    for ask in (model.coef_table, model.covariance):
        with pytest.raises(ValueError, match="coefficients of 'years' are not estimable"):
            ask()
    without = Ridge(0).fit(X[["age", "school"]], Y)
    assert_allclose(model.predict_interval(X), without.predict_interval(X), rtol=1e-8)
    with pytest.warns(DataWarning, match=r"row\(s\) 1 are not estimable"):
        _, upper = model.predict_interval(X[:2].assign(years=X["years"][:2] + np.array([0, 1e-3])))
    assert np.isinf(upper).tolist() == [False, True]


def test_levels_that_share_no_rows_are_compared_only_within_their_group():
    X = FRAME[["age", "school"]].assign(degree=np.where(FRAME["school"] == "HS", "no", "yes"))
    with pytest.warns(DataWarning, match="'school=HS', 'degree=no' are not estimable"):
        table = Ridge(0).fit(X, Y).coef_table(baseline={"school": "BA", "degree": "yes"})
    errors = table.to_frame()["std_error"]
    right = smf.ols("wage ~ age + school", FRAME).fit().bse
    assert_allclose(errors[["age", "school=MA"]], right[["age", "school[T.MA]"]], rtol=1e-8)
    assert np.isnan(errors["school=HS"])


def test_a_tiny_lam_beside_a_huge_column_magnifies_no_rounding():
    X = FRAME[["age", "school"]].assign(size=1e18 * np.sin(np.arange(len(Y))))
    right = smf.ols("wage ~ age + school + I(size / 1e18)", X.assign(wage=Y)).fit().bse
    table = Ridge(1e-13, penalty_factor={"school": 0}).fit(X, Y).coef_table().to_frame()
    assert_allclose(table["std_error"][["age", "size"]], right[-2:] / [1, 1e18], rtol=1e-8)


def test_a_penalised_number_is_estimable_however_near_the_levels():
    near = FRAME["school"].map(lambda name: ord(name[0]) / 7) + 1e-9 * np.sin(np.arange(len(Y)))
    X = FRAME[["school", "region"]].assign(near=near)
    model = Ridge(0.01, penalty_factor={"school": 0}).fit(X, Y)
    prior = (model.sigma2_ / (0.01 * len(Y))) ** 0.5
    assert model.coef_table(kind="posterior").to_frame().loc["near", "std_error"] == pytest.approx(
        prior
    )


def test_a_tiny_lam_points_to_a_baseline():
    X = FRAME[["age", "school"]]
    model = Ridge(1e-10).fit(X, Y)
    with pytest.warns(DataWarning, match="common mean.*baseline={'school': 'BA'}"):
        assert "common mean" in repr(model.coef_table())
    tables = [each.coef_table(baseline={"school": "HS"}) for each in (model, Ridge(0).fit(X, Y))]
    assert_allclose(tables[0].to_frame()[1:], tables[1].to_frame()[1:], rtol=1e-6)
    assert "common mean" not in repr(tables[0])


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ({"school": "hs"}, "no level 'hs'. Its levels are 'BA'"),
        ({"age": 30}, "Unknown category in baseline: 'age'"),
        ("HS", "must be a dict"),
    ],
)
def test_a_wrong_baseline_is_named(baseline, message):
    with pytest.raises(ValueError, match=message):
        Ridge().fit(FRAME[["age", "school"]], Y).coef_table(baseline=baseline)

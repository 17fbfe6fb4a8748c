"""External data through `Study`, against R's survey and WeightIt packages and known populations."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import selbias as sb
from selbias.weighting import KMM, Entropy, Logistic, Raking

METHODS = ["logistic", "entropy", "raking", "kmm", "ulsif", "kliep"]
CALIBRATIONS = {
    "poststratified": (["stype"], Raking()),
    "raked": (["stype", "sch.wide"], Raking()),
    "calibrated_raking_margins": (["stype", "sch.wide"], Entropy()),
    "calibrated_raking": (["stype", "api99"], Entropy()),
    "calibrated_linear": (["stype", "api99"], Raking(distance="linear")),
}


def outputs(reference, file, case):
    return next(found["outputs"] for found in reference(file)["cases"] if found["id"] == case)


def agrees(result, estimate, se=None, *, within=0.15):
    """Check a result against R's estimates, and its interval against R's standard errors."""
    assert np.ravel(result.estimate) == pytest.approx(list(estimate.values()), rel=1e-5)
    if se is not None:
        lower, upper = np.reshape(result.interval(0.6827), (-1, 2)).T
        assert (upper - lower) / 2 == pytest.approx(list(se.values()), rel=within)


def agrees_with_survey(study, reference, design, *, errors):
    results = {
        "correlation": study.correlation("meals", "api00"),
        "linear": study.regression("api00 ~ ell + meals + mobility"),
        "logistic": study.regression("won ~ ell + meals", family="binomial"),
    }
    for name, result in results.items():
        expected = outputs(reference, "survey_api", f"{design}/{name}")
        agrees(result, expected["estimate"], expected["se"] if errors else None)
    mean = outputs(reference, "survey_api", f"{design}/mean")
    for name, value in mean["estimate"].items():
        agrees(study.mean(name), {name: value}, {name: mean["se"][name]} if errors else None)


@pytest.mark.parametrize("calibration", CALIBRATIONS)
@pytest.mark.parametrize(
    ("design", "file"), [("strat_weights_only", "apistrat"), ("clus1", "apiclus1")]
)
def test_calibration_agrees_with_survey(reference, dataset, design, file, calibration):
    names, method = CALIBRATIONS[calibration]
    schools, sample = dataset("apipop"), dataset(file).assign(won=lambda f: f.awards == "Yes")
    margins = {n: schools[n].mean() if n == "api99" else schools[n].value_counts() for n in names}
    study = sb.Study(sample, population=margins, sample_weights="pw", weighting=method)
    weights = np.array(
        outputs(reference, "survey_api", f"{design}_{calibration}/weights")["weights"]
    )
    assert study.weights().to_numpy() == pytest.approx(weights / weights.mean(), rel=1e-7)
    agrees_with_survey(study, reference, f"{design}_{calibration}", errors=design != "clus1")


def test_design_weights_alone_agree_with_survey(reference, dataset):
    sample = dataset("apistrat").assign(won=lambda f: f.awards == "Yes")
    study = sb.Study(sample, sample_weights="pw")
    agrees_with_survey(study, reference, "strat_weights_only", errors=True)


def test_the_logistic_ratio_agrees_with_weightit(reference, dataset):
    study = sb.Study(
        dataset("apistrat"),
        population=dataset("apisrs")[["stype", "meals"]],
        weighting=Logistic(terms="stype + meals"),
        estimator="weights",
    )
    results = {"mean": study.mean("api00"), "linear": study.regression("api00 ~ ell + meals")}
    for name, result in results.items():
        expected = outputs(reference, "weightit_ipw", f"api_external_{name}_glm")
        agrees(result, expected["estimate"], expected["se_mestimation"])


def balancing_case(dataset, name):
    """Return the sample, the population's rows, and the regressors of WeightIt's case."""
    if name == "mroz":
        pool = dataset("mroz87")
        sample = pool[pool.lfp == 1].assign(y=lambda f: np.log(f.wage))
        return (
            sample,
            pool[["nwifeinc", "educ", "exper", "age", "kids5", "kids618"]],
            "educ + exper",
        )
    if name == "nhefs_censoring":
        pool = dataset("nhefs").astype(dict.fromkeys(["education", "exercise", "active"], str))
        squares = (pool[["age", "smokeintensity", "smokeyrs", "wt71"]] ** 2).add_suffix("2")
        pool = pool.join(squares).assign(y=pool.wt82_71)
        plain = "qsmk sex race age education smokeintensity smokeyrs exercise active wt71"
        return pool[pool.censored == 0], pool[[*plain.split(), *squares]], "qsmk + age"
    rows = dataset("apipop" if name == "api_nested" else "apisrs")[["stype", "meals"]]
    return dataset("apistrat").assign(y=lambda f: f.api00), rows, "ell + meals"


@pytest.mark.parametrize("name", ["mroz", "nhefs_censoring", "api_nested", "api_external"])
def test_entropy_balancing_agrees_with_weightit(reference, dataset, name):
    sample, rows, regressors = balancing_case(dataset, name)
    margins = {n: v.mean() if v.dtype.kind in "if" else v.value_counts() for n, v in rows.items()}
    by_rows = sb.Study(sample, population=rows, weighting=Entropy(moments=1), estimator="weights")
    by_margins = sb.Study(sample, population=margins)
    for kind, ask in {
        "mean": lambda study: study.mean("y"),
        "linear": lambda study: study.regression(f"y ~ {regressors}"),
    }.items():
        expected = outputs(reference, "weightit_ipw", f"{name}_{kind}_ebal")
        agrees(ask(by_rows), expected["estimate"])
        agrees(result := ask(by_margins), expected["estimate"])
        # WeightIt holds the targets fixed, as margins do, but ignores the moments that they lack.
        ratio = np.ravel(result.summary()["sd"]) / list(expected["se_mestimation"].values())
        assert ((ratio > 0.85) & (ratio < 2)).all()


def people(n, rng):
    score, site = rng.standard_normal(n), rng.choice(["A", "B"], n)
    y = score + (site == "B") + 0.3 * rng.standard_normal(n)
    chosen = rng.random(n) < expit(0.8 * score + (site == "B") - 1)
    return pd.DataFrame({"score": score, "site": site, "y": y, "chosen": chosen})


@pytest.fixture(scope="module")
def pool():
    return people(4000, np.random.default_rng(0))


@pytest.mark.parametrize("estimator", ["doubly_robust", "weights"])
@pytest.mark.parametrize("method", METHODS)
def test_intervals_carry_the_noise_of_a_small_reference(pool, method, estimator):
    reference = people(300, np.random.default_rng(1))
    study = sb.Study(
        pool[pool.chosen],
        population=reference[["score", "site"]],
        weighting=method,
        estimator=estimator,
    )
    lower, upper = study.mean("y").interval()
    # The controls all but determine y, so it is as if y had been measured on the reference.
    assert (upper + lower) / 2 == pytest.approx(reference.y.mean(), abs=0.1)
    assert (upper - lower) / 3.92 == pytest.approx(reference.y.sem(), rel=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_works_on_a_pool(pool, method):
    seen = pool.assign(y=pool.y.where(pool.chosen))
    study = sb.Study(
        seen, selected="chosen", controls=["score", "site"], weighting=method, estimator="weights"
    )
    result = study.mean("y")
    assert result.uncorrected > 0.9
    assert result.estimate == pytest.approx(pool.y.mean(), abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_design_weights_undo_a_biased_reference(pool, method):
    other = people(4000, np.random.default_rng(2))
    thinned = other[(other.site == "A") | (other.index % 4 == 0)][["score", "site"]]
    reference = thinned.assign(pw=np.where(thinned.site == "B", 4, 1))
    study = sb.Study(
        pool[pool.chosen], population=reference, population_weights="pw", weighting=method
    )
    in_b = np.average(pool.site[pool.chosen] == "B", weights=study.weights())
    assert in_b == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_an_absent_level_and_a_cut_off_are_refused_by_name(pool, method):
    reference = pool[["score", "site"]]
    for name, kept in {"site": pool.site == "A", "score": pool.score > 0}.items():
        with pytest.raises(sb.OverlapError, match=name):
            sb.Study(pool[kept].head(500), population=reference, weighting=method).mean("y")


def test_the_bound_of_kmm_survives_to_the_weights(pool):
    study = sb.Study(pool[pool.chosen], population=pool[["score", "site"]], weighting=KMM(B=2))
    assert study.weights().max() == pytest.approx(2)


def test_margins_of_a_coded_or_constant_column(pool):
    sample = pool[pool.chosen].assign(coded=lambda f: (f.site == "B").astype(int), country="IS")
    margins = {"coded": {0: 0.5, 1: 0.5}, "score": (0, 1), "country": {"IS": 1}}
    assert sb.Study(sample, population=margins).mean("y").estimate == pytest.approx(0.5, abs=0.03)
    with pytest.raises(sb.OverlapError, match="'country' is 'NO'"):
        sb.Study(sample, population=margins | {"country": {"IS": 0.5, "NO": 0.5}}).mean("y")

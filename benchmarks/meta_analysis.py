"""Meta-analysis: its coverage, its speed, and what its prediction is worth as a prior.

Run as ``python -m benchmarks.meta_analysis coverage|prior|speed [repetitions]``. Studies are
simulated person by person: applicants are selected, and r, u_x and the reliabilities (from parallel
forms) are then computed from the hires, so the model's normal errors are put to the test too.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit, roots_hermitenorm

import selbias as sb

QUICK = {"draws": 400, "tune": 120, "chains": 2}
ARTEFACTS = ["u_x", "reliability_x", "reliability_y"]


def published_study(true: float, n: int, case: str, rng: np.random.Generator) -> dict:
    """Return what one employer would publish, given the correlation of its true scores."""
    applicants = int(n / (1 if case == "none" else rng.uniform(0.15, 0.7)))
    ability, luck, *errors = rng.standard_normal((7, applicants))
    merit = true * ability + np.sqrt(1 - true**2) * luck
    noise_x, noise_y = np.sqrt(1 / np.array([rng.uniform(0.75, 0.92), rng.uniform(0.5, 0.85)]) - 1)
    x, x_again = ability + noise_x * np.array(errors[:2])
    y, y_again = merit + noise_y * np.array(errors[2:4])
    hired = np.argsort(x if case == "ii" else ability + 0.6 * errors[4])[-n:]

    def r(a: np.ndarray, b: np.ndarray) -> float:
        return np.corrcoef(a[hired], b[hired])[0, 1]

    if case == "none":
        # Nothing is corrected, so the scores have no error.
        return {"r": r(ability, merit), "n": n}
    return {
        "r": r(x, y),
        "n": n,
        "u_x": x[hired].std(ddof=1) / x.std(ddof=1),
        # Under direct selection, a test's manual gives the reliability.
        "reliability_x": np.corrcoef(x, x_again)[0, 1] if case == "ii" else r(x, x_again),
        "reliability_y": r(y, y_again),
    }


def literature(
    count: int, mean: float, sd: float, case: str, rng: np.random.Generator, unreported: float = 0.4
) -> pd.DataFrame:
    """Return studies of 40 to 400 hires whose true Fisher's z is normal, with artefacts missing."""
    sizes = np.exp(rng.uniform(np.log(40), np.log(400), count)).astype(int)
    truths = np.tanh(rng.normal(mean, sd, count))
    table = pd.DataFrame(
        [published_study(true, n, case, rng) for true, n in zip(truths, sizes, strict=True)]
    )
    for name in table.columns.intersection(ARTEFACTS):
        table[name] = table[name].mask((rng.random(count) < unreported) & (table.index > 0))
    return table.assign(true=truths)


def coverage(repetitions: int) -> pd.DataFrame:
    """Each world has its own mean z (0.1 to 0.5) and SD (0.03 to 0.2)."""
    nodes, masses = roots_hermitenorm(21)
    rows = []
    for case, count in [("none", 8), ("none", 40), ("ii", 15), ("iv", 30)]:
        for seed in range(repetitions):
            rng = np.random.default_rng([seed, count])
            mean, sd = rng.uniform(0.1, 0.5), rng.uniform(0.03, 0.2)
            table = literature(count, mean, sd, case, rng)
            group = "population" if case == "ii" else "selected"
            meta = sb.meta_analysis(table, case=case, reliability_x_in=group, seed=seed, **QUICK)
            truth = np.average(np.tanh(mean + sd * nodes), weights=masses)
            spread = np.average((np.tanh(mean + sd * nodes) - truth) ** 2, weights=masses) ** 0.5
            rows.append(
                {
                    "case": case,
                    "studies": count,
                    "bias": meta.estimate - truth,
                    "mean": _inside(meta, truth),
                    "sd": _inside(meta.sd, spread),
                    "new study": _inside(meta.new_study, np.tanh(rng.normal(mean, sd, 2000))),
                    "each study": _inside(meta.studies, table["true"].to_numpy()),
                }
            )
    return pd.DataFrame(rows).groupby(["case", "studies"]).mean()


def local_study(true: float, rule: str, rng: np.random.Generator, seed: int) -> sb.Study:
    """Return a study of about 100 hires among 400 applicants."""
    score, other, luck = rng.standard_normal((3, 400))
    merit = (score + 0.7 * other) / np.hypot(1, 0.7)
    if rule == "chance":
        hired = rng.random(400) < expit(-1.45 + 1.3 * merit)
    else:
        hired = merit > np.quantile(merit, 0.75)
    performance = true * score + np.sqrt(1 - true**2) * (0.2 * other + np.sqrt(0.96) * luck)
    pool = pd.DataFrame({"score": score, "interview": 0.3 * score + other, "hired": hired})
    return sb.Study(
        pool.assign(performance=np.where(hired, performance, np.nan)),
        selected="hired",
        controls=["score", "interview"],
        seed=seed,
        **({} if rule == "chance" else {"estimator": "model"}),
    )


def prior(repetitions: int) -> pd.DataFrame:
    """True z is Normal(0.3, 0.12), learnt afresh from 40 published studies every ten worlds."""
    rows = []
    for seed in range(repetitions):
        rng = np.random.default_rng([seed, 1])
        if seed % 10 == 0:
            meta = sb.meta_analysis(literature(40, 0.3, 0.12, "none", rng), seed=seed, **QUICK)
        for rule in ("chance", "top-down"):
            true = np.tanh(rng.normal(0.3, 0.12))
            try:
                study = local_study(true, rule, rng, seed)
                both = study.correlation("score", "performance", prior=meta.new_study)
            except sb.OverlapError:
                rows.append({"rule": rule, "evidence": "refused"})
                continue
            for name, result in [
                ("alone", both.data_alone),
                ("with prior", both),
            ]:
                rows.append(
                    {
                        "rule": rule,
                        "evidence": name,
                        "MSE × 1000": 1000 * (result.estimate - true) ** 2,
                        "coverage": _inside(result, true),
                        "width": np.diff(result.interval())[0],
                        "conflict": any(c.check == "prior" for c in result.diagnostics.concerns),
                    }
                )
    groups = pd.DataFrame(rows).groupby(["rule", "evidence"])
    return groups.mean().astype(float).assign(worlds=groups.size())


def speed(repetitions: int) -> pd.Series:
    """CPU seconds for 160 studies with every artefact; the first includes imports and compiling."""
    table = literature(160, 0.3, 0.12, "iv", np.random.default_rng(0))
    seconds = []
    for _ in range(min(repetitions, 2)):
        start = time.process_time()
        sb.meta_analysis(table, case="iv")
        seconds.append(time.process_time() - start)
    return pd.Series(seconds, ["first", "again"][: len(seconds)])


def _inside(result: sb.Result, truth: float | np.ndarray) -> float:
    lower, upper = result.interval() if result.draws.ndim == 2 else result.interval().T.to_numpy()
    return float(np.mean((lower <= truth) & (truth <= upper)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, prior, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("repetitions", type=int, nargs="?", default=300)
    arguments = parser.parse_args()
    print(parts[arguments.part](arguments.repetitions).round(3).to_string())

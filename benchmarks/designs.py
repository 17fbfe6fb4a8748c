"""Pools that played no part in choosing the priors, the cap or the tails of the default.

Each returns every applicant with `score`, `hired` and `performance`; any other column is a control,
except `team` (a cluster), `screened` (a first hurdle) and `work_sample` (seen on hires alone).
"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr


def categorical(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Hiring rates, means and slopes differ by job family and referral."""
    family = rng.choice(6, n, p=[0.3, 0.25, 0.15, 0.12, 0.1, 0.08])
    referred = rng.random(n) < 0.25
    score = rng.standard_normal(n) + 0.4 * referred + 0.1 * family
    slope = np.array([0.3, 0.4, 0.5, 0.25, 0.6, 0.45])[family]
    level = np.array([0, 0.3, -0.3, 0.5, 0.2, -0.2])[family]
    logit = np.array([-2.4, -1.6, -1, -2, -0.6, -1.4])[family] + referred + 0.8 * score - 0.3
    return pd.DataFrame(
        {
            "score": score,
            "family": np.array(list("ABCDEF"))[family],
            "referred": referred,
            "hired": rng.random(n) < expit(logit),
            "performance": level + 0.3 * referred + slope * score + 0.8 * rng.standard_normal(n),
        }
    )


def both_tails(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """The weak are rejected and the strongest decline their offers."""
    score, experience, noise = rng.standard_normal((3, n))
    hired = rng.random(n) < expit(-0.6 + 0.3 * score - 0.55 * score**2 + 0.5 * experience)
    performance = 0.5 * score + 0.3 * experience + 0.8 * noise
    return pd.DataFrame(
        {"score": score, "experience": experience, "hired": hired, "performance": performance}
    )


def binary(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Passing training, which depends on an ability that both predictors measure."""
    ability, *noise = rng.standard_normal((3, n))
    score, interview = 0.75 * ability + 0.66 * noise[0], 0.5 * ability + 0.87 * noise[1]
    return pd.DataFrame(
        {
            "score": score,
            "interview": interview,
            "hired": rng.random(n) < expit(-1.6 + 0.9 * score + 0.7 * interview),
            "performance": (rng.random(n) < ndtr(0.2 + 0.9 * ability)).astype(float),
        }
    )


def dozen(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Twelve controls that share two factors; hiring follows a noisy composite of them."""
    general, social = rng.standard_normal((2, n, 1))
    mix = np.linspace(0, 1, 12)
    z = 0.7 * (1 - mix) * general + 0.6 * mix * social + 0.7 * rng.standard_normal((n, 12))
    performance = 0.5 * general[:, 0] + 0.3 * social[:, 0] + 0.1 * z[:, 0] * z[:, 11]
    return pd.DataFrame(z, columns=["score", *(f"z{j}" for j in range(1, 12))]).assign(
        hired=z @ np.linspace(0.2, 0.05, 12) + 1.1 * rng.standard_normal(n) > 1.1,
        performance=performance + 0.75 * rng.standard_normal(n),
    )


def rating(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """A lenient five-point rating, a whole-number score, and a salary in dollars."""
    ability, *noise = rng.standard_normal((4, n))
    score = np.clip(np.round(25 + 5 * ability + 4 * noise[0]), 0, 40)
    salary = 50_000 * np.exp(0.2 * ability + 0.45 * noise[1])
    logit = -1.5 + 0.15 * (score - 25) + 0.9 * np.log(salary / 50_000)
    return pd.DataFrame(
        {
            "score": score,
            "salary": salary,
            "hired": rng.random(n) < expit(logit),
            "performance": np.digitize(0.6 * ability + 0.8 * noise[2], [-2, -1.2, -0.2, 0.8]) + 1.0,
        }
    )


def _two_predictors(n: int, rng: np.random.Generator, shared: np.ndarray) -> pd.DataFrame:
    ability, *noise = rng.standard_normal((5, n))
    return pd.DataFrame(
        {
            "score": 0.7 * ability + 0.6 * noise[0] + 0.4 * shared[0],
            "interview": 0.6 * ability + 0.8 * noise[1],
            "work_sample": 0.7 * ability + 0.7 * noise[2],
            "performance": 0.6 * ability + 0.7 * noise[3] + 0.5 * shared[1],
        }
    )


def one_stage(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """A test and an interview decide; a work sample is taken from hires alone."""
    pool = _two_predictors(n, rng, rng.standard_normal((2, n)))
    return pool.assign(hired=rng.random(n) < expit(-1.5 + 0.8 * pool.score + 0.7 * pool.interview))


def teams(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Teams of 25 applicants share a level of scores, a rater and a hiring rate."""
    team = np.arange(n) // 25
    shared = rng.standard_normal((3, team[-1] + 1))[:, team]
    pool = _two_predictors(n, rng, shared)
    logit = -1.5 + 0.8 * pool.score + 0.7 * pool.interview + 0.4 * shared[2]
    return pool.assign(team=team, hired=rng.random(n) < expit(logit))


def hurdles(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """The test screens; only those who pass are interviewed."""
    pool = _two_predictors(n, rng, rng.standard_normal((2, n)))
    screened = rng.random(n) < expit(1.2 * pool.score)
    hired = screened & (rng.random(n) < expit(-0.8 + 1.1 * pool.interview + 0.2 * pool.score))
    return pool.assign(screened=screened, hired=hired, interview=pool.interview.where(screened))


def on_outcome(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Selection follows the outcome, which is known for everyone."""
    pool = _two_predictors(n, rng, rng.standard_normal((2, n)))
    return pool.assign(hired=rng.random(n) < expit(-1.6 + 1.1 * pool.performance))

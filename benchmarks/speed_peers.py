"""Time one peer's default propensity fit on a CSV file, and print the seconds.

This file is run by the peers' own Python, since CausalPy needs PyMC 5.
"""

import sys
import time

import pandas as pd


def time_balance(controls: pd.DataFrame, hired: pd.Series) -> float:
    from balance import Sample

    start = time.perf_counter()
    table = controls.assign(id=controls.index.astype(str))
    Sample.from_frame(table[hired]).set_target(Sample.from_frame(table)).adjust()
    return time.perf_counter() - start


def time_causalpy(controls: pd.DataFrame, hired: pd.Series) -> float:
    from causalpy.pymc_models import PropensityScore

    design = pd.get_dummies(controls, dtype=float)
    coords = {"obs_ind": list(design.index), "coeffs": list(design.columns)}
    start = time.perf_counter()
    model = PropensityScore(sample_kwargs={"progressbar": False})
    model.fit(design.to_numpy(), hired.to_numpy(int), coords)
    return time.perf_counter() - start


if __name__ == "__main__":
    peer, path, names = sys.argv[1:]
    data = pd.read_csv(path)
    timer = {"balance": time_balance, "CausalPy": time_causalpy}[peer]
    print(timer(data[names.split(",")], data["hired"]))

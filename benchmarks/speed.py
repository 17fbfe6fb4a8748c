"""Wall time and peak memory of each feature, through Python and the command line.

    python -m benchmarks.speed [--peers PYTHON] [--part features limits peers start]

PYTHON has balance and CausalPy. Every figure comes from a new process.
Python's time leaves out loading the table and importing `Study`; the command line's is the whole
run, from a CSV file. Memory is the process's peak, with the table.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import selbias as sb
from benchmarks.scenarios import paper_recipe
from benchmarks.speed_cases import FEATURES, Feature, X, Y, controls_of, hires, pool, with_gaps

ROOT = Path(__file__).parents[1]
SELBIAS = [sys.executable, "-m", "selbias"]
# A child inherits its parent's peak memory, so a small go-between starts it and reports.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
"""


def run(command: list[str], *, self_timed: bool = False) -> tuple[float, float]:
    """Return a command's seconds, or those that it prints last, and its peak gigabytes."""
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    words = done.stdout.split()
    return float(words[-3 if self_timed else -2]), float(words[-1])


def through_python(name: str) -> tuple[float, float]:
    return run([sys.executable, "-m", "benchmarks.speed_cases", name, "pool.pkl"], self_timed=True)


def shown(seconds: float, gigabytes: float) -> str:
    return f"{seconds:.2f} s, {gigabytes:.2f} GB"


def command_line(feature: Feature, controls: list[str]) -> list[str]:
    named = "" if feature.command == "impact" else f"--controls {','.join(controls)}"
    source = {
        "pool": f"pool.csv --selected hired {named}",
        "gaps": f"gaps.csv --selected hired {named}",
        "reference": f"hires.csv --population-file pool.csv {named}",
        "norms": f"hires.csv --norms {X}=0,1",
    }[feature.rows]
    if "--selected" in str(feature.flags):
        source = source.replace("--selected hired", "")
    return [*SELBIAS, feature.command, *f"{source} {feature.flags}".split()]


def features(args: argparse.Namespace) -> None:
    for rows in args.rows:
        for controls in args.controls:
            data = pool(rows, controls)
            data.to_pickle("pool.pkl")
            files = {"pool": data, "hires": hires(data), "gaps": with_gaps(data)}
            for name, table in files.items() if "command" in args.through else ():
                table.to_csv(f"{name}.csv", index=False, float_format="%.5f")
            for name in args.features:
                if rows > (feature := FEATURES[name]).most_rows:
                    continue
                python = shown(*through_python(name)) if "python" in args.through else ""
                offered = feature.flags is not None and "command" in args.through
                whole = shown(*run(command_line(feature, controls_of(data)))) if offered else ""
                print(f"| {name} | {rows:,} | {controls} | {python} | {whole} |", flush=True)


def limits(args: argparse.Namespace) -> None:
    shapes = [(100_000, 100, 0), (40_000, 4, 3900), *((10**k, 12, 0) for k in (4, 5, 6, 7))]
    for rows, controls, levels in shapes:
        pool(rows, controls, levels).to_pickle("pool.pkl")
        about = f"{rows:,} rows, {controls} controls" + f", {levels:,} levels" * bool(levels)
        print(f"| {about} | {shown(*through_python('correlation'))} |", flush=True)


def peers(args: argparse.Namespace) -> None:
    def ours(data: pd.DataFrame) -> float:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            study = sb.Study(data, selected="hired", controls=controls_of(data))
            study.correlation(X, Y).interval()
            times.append(time.perf_counter() - start)
        start = time.perf_counter()
        study.regression(f"{Y} ~ {X}").interval()
        print(f"{len(data):,} rows: a second estimand takes {time.perf_counter() - start:.3f} s")
        return float(np.median(times))

    data, rng = pool(100_000, 12), np.random.default_rng(0)
    own, start = ours(data), time.perf_counter()
    for _ in range(args.refits):
        paper_recipe(data.iloc[rng.integers(len(data), size=len(data))], controls_of(data))
    bootstrap = (time.perf_counter() - start) * 2000 / args.refits
    print(f"| 2,000 refits | {bootstrap:.0f} s | {own:.3f} s | {bootstrap / own:.0f} |")
    data = pool(10_000, 12)
    data.to_csv("pool.csv", index=False)
    own = ours(data)
    for peer in ("balance", "CausalPy") if args.peers else ():
        script = str(ROOT / "benchmarks/speed_peers.py")
        command = [args.peers, script, peer, "pool.csv", ",".join(controls_of(data))]
        theirs = min(run(command, self_timed=True)[0] for _ in range(2))
        print(f"| {peer}, better of two | {theirs:.1f} s | {own:.3f} s | {theirs / own:.0f} |")


def start_up(args: argparse.Namespace) -> None:
    commands = {
        "import selbias": [sys.executable, "-c", "import selbias"],
        "from selbias import Study": [sys.executable, "-c", "from selbias import Study"],
        "selbias --help": [*SELBIAS, "--help"],
        "selbias check": [*SELBIAS, "check", "covariate_shift"],
        "selbias demo": [*SELBIAS, "demo"],
    }
    for name, command in commands.items():
        print(f"| `{name}` | {np.median([run(command)[0] for _ in range(3)]):.2f} s |", flush=True)


PARTS = {"features": features, "limits": limits, "peers": peers, "start": start_up}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000, 1_000_000])
    parser.add_argument("--controls", nargs="+", type=int, default=[3, 12])
    parser.add_argument("--through", nargs="+", default=["python", "command"])
    parser.add_argument("--refits", type=int, default=200, help="timed, then scaled to 2,000")
    parser.add_argument("--peers", type=os.path.abspath)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in args.part:
            PARTS[part](args)


if __name__ == "__main__":
    main()

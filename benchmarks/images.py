"""Draw every image in docs/img again.

Run as ``python -m benchmarks.images --uci FOLDER``, or name the images that you want. All but the
README's come from a benchmark, which prints its figures as it runs.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

import selbias as sb

ROOT = Path(__file__).parents[1]
IMAGES, OUTPUT = ROOT / "docs/img", ROOT / "benchmarks/output"
# Each image, and the benchmark that leaves it in OUTPUT.
SOURCES = {
    "readme": None,
    "tran_toy": "tran_toy",
    "tran_ranks": "tran_uci",
    **{f"table1_figure{number}": "table1" for number in range(1, 5)},
}


def draw_readme():
    example = sb.examples.hiring_example()
    study = sb.Study(example.data, selected="hired", graph=example.graph)
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    example.graph.check("score", "performance", population=["score", "interview"]).plot(ax=left)
    study.correlation("score", "performance").plot(ax=right, truth=example.true_r)
    figure.savefig(OUTPUT / "readme.png", dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=SOURCES, help="by default, all")
    parser.add_argument("--uci", type=Path, help="the folder of UCI data sets, for tran_ranks")
    options = parser.parse_args()
    sources = dict.fromkeys(SOURCES[name] for name in options.names or SOURCES)
    if "tran_uci" in sources and options.uci is None:
        parser.error("tran_ranks needs --uci FOLDER; without those data, name the other images")
    OUTPUT.mkdir(exist_ok=True)
    for source in sources:
        if source is None:
            draw_readme()
        else:
            data = [options.uci.resolve()] if source == "tran_uci" else []
            subprocess.run(
                [sys.executable, "-m", f"benchmarks.{source}", *data], cwd=ROOT, check=True
            )
        for name in (name for name in SOURCES if SOURCES[name] == source):
            print("Drew", shutil.copy(OUTPUT / f"{name}.png", IMAGES))


if __name__ == "__main__":
    main()

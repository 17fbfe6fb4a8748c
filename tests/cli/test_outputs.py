from pathlib import Path

import pytest


@pytest.mark.parametrize("flag", ["--data mine.csv", "--plot mine.png"])
def test_the_demo_replaces_nothing(run, flag):
    mine = Path(flag.split()[1])
    mine.write_text("mine")
    done = run(f"demo {flag}")
    assert (done.code, done.out, mine.read_text()) == (2, "", "mine")
    assert "replaces nothing" in done.err


def test_saving_over_another_kind_of_file_is_refused_before_any_work(run):
    Path("mine.csv").write_text("mine")
    done = run("correct absent.csv --selected hired --controls score --y y --save mine.csv")
    assert (done.code, Path("mine.csv").read_text()) == (2, "mine")
    assert "not a saved result" in done.err

import datetime
import pathlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from selbias.errors import DataError
from selbias.results.diagnostics import Diagnostics
from selbias.results.storage import load_result
from selbias.weighting.sampler_health import SamplerHealth

INDEXES = {
    "text": pd.Index(["Intercept", "C(site)[T.Zürich/2]"], name="term"),
    "groups": pd.MultiIndex.from_product(
        [[True, False], [1.5, np.nan], ["a"]], names=["g", 7, None]
    ),
    "mixed": pd.Index([1, "a", None, (2, "b"), datetime.date(2024, 1, 2)]),
    "bands": pd.CategoricalIndex(pd.cut([1, 5], [0, 2.5, np.inf]), name="band"),
    "intervals": pd.interval_range(0, 2),
    "times": pd.DatetimeIndex(["2024-01-01", None], tz="Europe/Oslo"),
    "periods": pd.period_range("2024Q1", periods=2, freq="Q"),
    "nullable": pd.Index([1, None], dtype="Int64"),
    "many": pd.Index([f"a long name for level {n}" for n in range(2000)]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_come_back_as_they_were(make_result, path, kind):
    result = make_result(INDEXES[kind], diagnostics=None)
    result.save(path)
    loaded = load_result(path)
    pd.testing.assert_series_equal(loaded.estimate, result.estimate)
    pd.testing.assert_frame_equal(loaded.summary(), result.summary(), check_exact=True)


def test_parts_diagnostics_and_plots_come_back(make_result, path):
    result = make_result(parts={"contrasts": make_result(INDEXES["text"])}, notes=("A note.",))
    result.save(path)
    loaded = load_result(path)
    assert (loaded.to_dict(), loaded.method) == (result.to_dict(), result.method)
    assert repr(loaded.contrasts.diagnostics) == repr(result.contrasts.diagnostics)
    for table in ("balance", "influential", "overlap_profile", "weight_profile", "fit_line"):
        pd.testing.assert_frame_equal(*(getattr(r.diagnostics, table) for r in (loaded, result)))
    assert loaded.plots == result.plots
    assert loaded.diagnostics.evidence is None


def test_arviz_reads_the_draws(make_result, path):
    import arviz_base

    make_result().save(path)
    with xr.open_datatree(path) as tree:
        assert tree.attrs["selbias_format_version"] == 1
        draws = arviz_base.extract(tree, combined=False)
        np.testing.assert_array_equal(draws, make_result().draws)


def test_a_samplers_trace_comes_back(make_result, path):
    from arviz_base import from_dict

    draws = make_result().draws
    trace = from_dict(
        {"posterior": {"r": draws, "tau": -draws}, "sample_stats": {"d": draws > 0.5}}
    )
    trace["posterior"].attrs["settings"] = {"tune": 5}
    checks = Diagnostics(sampler=SamplerHealth(r_hat=np.inf, ess=0.0, divergences=2))
    make_result(trace=trace, diagnostics=checks, parts={"p": make_result(trace=trace)}).save(path)
    loaded = load_result(path)
    assert loaded.idata.equals(trace)
    assert loaded.p.idata.equals(trace)
    assert loaded.diagnostics.sampler == checks.sampler


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(28, "No space"), DataError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file(make_result, path, monkeypatch, failure, raised):
    path.write_text("precious")

    def write_half(self, content):
        self.write_text("half")
        raise failure

    monkeypatch.setattr(pathlib.Path, "write_bytes", write_half)
    with pytest.raises(raised):
        make_result().save(path)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "precious")]


def test_saving_keeps_a_link_and_the_permissions(make_result, path):
    path.touch(mode=0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    make_result().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load_result(path).estimate == 0.5


def test_bad_paths_and_files_are_named(make_result, path):
    result = make_result()
    with pytest.raises(DataError, match="no folder"):
        result.save(path / "deeper.nc")
    with pytest.raises(DataError, match="is a folder"):
        result.save(path.parent)
    with pytest.raises(DataError, match="no file"):
        load_result(path)
    result.save(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(DataError, match="damaged"):
        load_result(path)
    tree = result.idata
    tree.to_netcdf(path)
    with pytest.raises(DataError, match="not written by"):
        load_result(path)
    tree.attrs["selbias_format_version"] = 2
    tree.to_netcdf(path)
    with pytest.raises(DataError, match="Upgrade"):
        load_result(path)

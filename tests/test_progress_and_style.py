import io
import sys

import matplotlib
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from ipykernel.iostream import OutStream
from matplotlib import font_manager

from selbias import SelectionGraph, progress, style


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = OutStream.__module__


@pytest.mark.parametrize(
    ("stream", "shown"), [(Terminal, True), (Notebook, True), (io.StringIO, False)]
)
def test_bars_show_only_to_someone_watching(monkeypatch, stream, shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", written := stream())
    assert list(progress.progress(range(3), "Steps")) == [0, 1, 2]
    assert ("Steps" in written.getvalue(), bool(written.getvalue())) == (shown, shown)


@pytest.fixture
def chinese_font(tmp_path, monkeypatch):
    """Install, for one test and after matplotlib has made its list, a font of empty letters."""
    builder, names = FontBuilder(1000), [".notdef", "letter"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, "这あ北京"), "letter"))
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Test Hei", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "hei.ttf")
    manager = font_manager.fontManager
    own = [font for font in manager.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(manager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "hei.ttf")])
    style._fallback_fonts.cache_clear()
    with matplotlib.rc_context():
        yield
    style._fallback_fonts.cache_clear()


@pytest.mark.filterwarnings("error:Glyph .* missing from font")
def test_labels_fall_back_on_an_installed_east_asian_font(chinese_font):
    ax = style.axes()
    ax.plot([0, 1], label="北京")
    ax.set_title("北京", loc="left")
    ax.set(xlabel="あ", yticks=range(9), yticklabels=["北"] * 9)
    ax.legend()
    ax.figure.savefig(io.BytesIO())
    assert ax.xaxis.label.get_fontfamily()[0] == "sans-serif"


@pytest.mark.filterwarnings("error:Glyph .* missing from font")
def test_a_graph_in_a_notebook_does_too(chinese_font):
    assert "<img" in SelectionGraph("北京 -> s", selection="s")._repr_html_()

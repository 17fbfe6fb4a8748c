import gzip
import importlib.util

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selbias.data.files import read_table
from selbias.errors import DataError

CLEAN = "id,score,site,hired,rating\n1,10.5,north,1,3.25\n2,-2.25,south,0,\n3,1200.0,north,1,4.5\n"
EXPECTED = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "score": [10.5, -2.25, 1200.0],
        "site": ["north", "south", "north"],
        "hired": [1, 0, 1],
        "rating": [3.25, np.nan, 4.5],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "thousands after points": EUROPEAN.replace("1200,0", "1.200"),
    "thousands after spaces": EUROPEAN.replace("1200,0", "1\u202f200,0"),
    "thousands after commas": CLEAN.replace("1200.0", '"1,200"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + CLEAN.replace("id", '"id"'),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Applicants, spring intake\n\n" + CLEAN,
    "padded title": "Applicants,,,,\nExported,by,HR,,\n,,,,\n" + CLEAN,
    "title in quotes": '"Applicants\nof the spring"\n' + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n,,,,\n  \n2") + "\n,,,,\n",
    "empty row under the header": CLEAN.replace("\n1", "\n\n1"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("g,\n", "g\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "short rows": CLEAN.replace("0,\n", "0\n"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "currency": CLEAN.replace("3.25", "$3.25").replace("4.5", "$4.50"),
    **{m: CLEAN.replace("0,\n", f"0,{m}\n") for m in ("NA", "n/a", "#N/A", "NULL", ".", "None")},
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="pool.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("columns", [(), list(EXPECTED)])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, form, columns):
    pd.testing.assert_frame_equal(read(SAVED_AS[form], columns=columns), EXPECTED)


@given(
    st.lists(st.integers(-(10**8), 10**8), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
)
def test_numbers_survive_every_dialect(tmp_path_factory, cents, dialect):
    path = tmp_path_factory.mktemp("dialect") / "t.csv"
    table = pd.DataFrame({"a": np.array(cents) / 100, "b": 0.5})
    table.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    np.testing.assert_array_equal(read_table(path), table)


def test_headers_take_the_spelling_asked_for(read):
    table = read(" Test  Score ,HIRED\n1,0\n", columns=["test_score", "hired"])
    assert list(table) == ["test_score", "hired"]
    assert read("Score,score\n1,2\n", columns=["score"])["score"].item() == 2


def test_labels_that_look_like_gaps_are_kept(read):
    table = read("region,degree,site\nNA,None,north\nEU,BSc,NA\n")
    assert table[["region", "degree"]].iloc[0].tolist() == ["NA", "None"]
    assert table["site"].isna().tolist() == [False, True]


def test_percentages_dates_and_truth_values(read):
    table = read("p,day,hired\n45%,2024-03-01,TRUE\n\n2.5%,2024-03-11,false\n")
    assert table["p"].tolist() == [0.45, 0.025]
    assert table["day"].diff().iloc[1] == pd.Timedelta(days=10)
    assert table["hired"].tolist() == [True, False]


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d %b %Y"])
def test_dates_are_read_where_day_and_month_are_clear(read, layout):
    days = pd.to_datetime(["2024-02-01", "2024-02-13"])
    assert list(read("day,n\n" + ",1\n".join(days.strftime(layout)))["day"]) == list(days)


def test_what_was_respelt_left_out_or_left_open_is_logged(read, caplog):
    rows = "1,north,01/02/2024\n2,NORTH,01/03/2024\n3,north,\n4,Zu\u0308rich,\n5,Z\u00fcrich,\n"
    table = read(f"n,site,day\n{rows}\nExported on Monday\n")
    assert table["site"].tolist() == ["north"] * 3 + ["Z\u00fcrich"] * 2
    assert table["n"].tolist() == [1, 2, 3, 4, 5]
    assert table["day"][0] == "01/02/2024"
    for words in ("'NORTH' was read as 'north'", "Row 8 holds only", "day or its month first"):
        assert words in caplog.text


def test_long_ids_stay_apart(read):
    ids = [str(10**17 + n) for n in range(30)]
    assert read("team,n\n\n" + ",1\n".join(ids))["team"].tolist() == ids


def test_an_ambiguous_mark_needs_the_option(read):
    text = "pay;age\n1,234;30\n987;41\n"
    with pytest.raises(DataError, match=r"'pay' holds '1,234' in row 2.*decimal="):
        read(text)
    assert read(text, decimal=",")["pay"].tolist() == [1.234, 987]
    assert read(text, decimal=".")["pay"].tolist() == [1234, 987]
    assert read(text, columns=["age"])["age"].tolist() == [30, 41]


def test_rows_can_be_numbered_as_in_a_spreadsheet(read):
    assert list(read("Title\na,b\n1,2\n\n3,4\n", row_numbers=True).index) == [3, 5]


def test_other_encodings_and_gzip(read):
    for encoding in ("utf-16", "cp1252"):
        content = CLEAN.replace("north", "Zürich").encode(encoding)
        with pytest.raises(DataError, match="not utf-8 text"):
            read(content)
        assert read(content, encoding=encoding)["site"][0] == "Zürich"
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "pool.csv.gz"), EXPECTED)


MANY = "a;b\n" + "".join(f"{n},5;1\n" for n in range(300))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "it is empty"),
        ("a,b\n", {}, "no rows"),
        ("1,2\n3,4\n", {}, "Add a header row"),
        (CLEAN.replace("south", "south, east"), {}, "Expected 5 fields in line 3, saw 6"),
        (MANY + "1;2;3\n", {}, "Expected 2 fields in line 302"),
        (MANY + '"1;2\n3;4\n', {}, "unclosed quote"),
        (MANY + "absent;1\n", {}, "'a' mixes numbers with text, such as 'absent' in row 302"),
        (CLEAN + "Total,1208.25,,2,7.75\n", {}, "row 5 is a summary"),
        ("Score,SCORE\n1,2\n", {"columns": ["score"]}, "could mean any of 'Score', 'SCORE'"),
        (CLEAN, {"decimal": ","}, "'10.5', which is no number"),
        (CLEAN, {"encoding": "klingon"}, "no encoding called"),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"name": "pool.xlsx"}, "not really a .xlsx file"),
        (CLEAN, {"name": "pool.parquet"}, "not really a .parquet file"),
        (CLEAN, {"name": "pool.sav"}, "not really a .sav file"),
        (CLEAN, {"name": "pool.xls"}, "Save it as CSV"),
        (CLEAN, {"name": "pool.csv.gz"}, "gzip"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_a_missing_file_or_reader_is_named(read, tmp_path, monkeypatch):
    read(CLEAN)
    with pytest.raises(DataError, match=r"Did you mean 'pool\.csv'"):
        read_table(tmp_path / "pol.csv")
    with pytest.raises(DataError, match="directory"):
        read_table(tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(DataError, match=r"selbias\[spss\]"):
        read(CLEAN, "pool.sav")


def test_excel_with_a_title_text_numbers_and_other_sheets(tmp_path):
    path = tmp_path / "pool.xlsx"
    typed = EXPECTED.assign(score=[10.5, "-2,25", 1200], rating=[3.25, "n/a", 4.5])
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Spring intake"]}).to_excel(book, sheet_name="Notes", index=False)
        typed.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Applicants"
    pd.testing.assert_frame_equal(read_table(path, columns=list(EXPECTED)), EXPECTED)
    pd.testing.assert_frame_equal(read_table(path, sheet="Data"), EXPECTED)
    with pytest.raises(DataError, match="several sheets, 'Notes', 'Data'"):
        read_table(path)
    with pytest.raises(DataError, match="Did you mean 'Data'"):
        read_table(path, sheet="data1")


def test_parquet_keeps_a_named_index_as_a_column(tmp_path):
    EXPECTED.set_index("id").to_parquet(tmp_path / "pool.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "pool.parquet"), EXPECTED)


def test_spss_labels_and_declared_gaps(tmp_path):
    import pyreadstat

    pyreadstat.write_sav(
        pd.DataFrame({"site": [1, 2, 3], "hired": [1, 2, 1], "rating": [1, -99, 3]}),
        tmp_path / "pool.sav",
        variable_value_labels={
            "site": {1: "north", 2: "south", 3: "east"},
            "hired": {1: "Yes", 2: "No"},
            "rating": {1: "poor", 3: "good"},
        },
        missing_ranges={"rating": [-99]},
        variable_measure={"site": "nominal", "rating": "ordinal"},
    )
    table = read_table(tmp_path / "pool.sav")
    assert table["site"].dtype == "category"
    assert table["hired"].tolist() == ["Yes", "No", "Yes"]
    np.testing.assert_array_equal(table["rating"], [1, np.nan, 3])

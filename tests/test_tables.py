"""A table as people save it reads as the clean one does."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC
from tables import TARGET, customers, pipeline

from ownmark.datasets import tables
from ownmark.datasets.matching import match
from ownmark.datasets.stated import Stated
from ownmark.errors import DataError
from ownmark.media.inputs import frame_of, rows_of
from ownmark.media.models import live

CLEAN = customers()[:60]


def plain(**options):
    return CLEAN.to_csv(index=False, **options)


def ends_with_empty_cells(text):
    return "".join(f"{line};;\n" for line in text.splitlines())


SAVED = {
    "semicolons": plain(sep=";"),
    "decimal commas": plain(sep=";", decimal=","),
    "decimal commas in quotes": plain(decimal=","),
    "tabs": plain(sep="\t"),
    "a title": "Customers, as of March; do not share\n\n" + plain(),
    "a title in a padded row": "Customers;;;;\n;;;;\n" + plain(sep=";", decimal=","),
    "a byte-order mark and CRLF": "\ufeff" + plain(lineterminator="\r\n"),
    "empty rows": plain().replace("\n", "\n\n" + "," * 32 + "\n", 3),
    "empty columns": ends_with_empty_cells(plain(sep=";")),
    "spaces": plain().replace(",", " , "),
    "pandas's index": CLEAN.to_csv(),
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_reads_the_same(tmp_path, way):
    (tmp_path / "t.csv").write_bytes(SAVED[way].encode())
    assert rows_of(tables.read(tmp_path / "t.csv", TARGET)).tolist() == rows_of(CLEAN).tolist()
    assert rows_of(tables.read(tmp_path / "t.csv", TARGET)).dtype == rows_of(CLEAN).dtype


def test_a_workbook_reads_the_same_unless_two_sheets_could_be_meant(tmp_path):
    with pandas.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pandas.DataFrame({"notes": ["as of March"], "by": ["sales"]}).to_excel(book, sheet_name="n")
        CLEAN.to_excel(book, sheet_name="train", index=False, startrow=2, startcol=1)
    assert np.array_equal(rows_of(tables.read(path, TARGET)), rows_of(CLEAN))
    with pandas.ExcelWriter(path, mode="a") as book:
        CLEAN.to_excel(book, sheet_name="test")
    with pytest.raises(DataError, match="sheets train, test each have"):
        tables.read(path, TARGET)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (plain().replace(TARGET, "left").encode(), "no column 'churn'.*use 0, use 1"),
        (b"", "no column 'churn'"),
        (plain().encode("utf-16"), "not UTF-8"),
        (b'churn,pay\nno,"1,200"\nyes,"950"\n', "decimals or thousands"),
        (b"churn,pay\nno,1\nyes,2,3,4\n", "not a table that can be read"),
    ],
    ids=["no target", "empty", "utf-16", "ambiguous", "ragged"],
)
def test_what_cannot_be_read_is_named(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        tables.read(tmp_path / "t.csv", TARGET)


@pytest.mark.parametrize("cell", ['"-1,400.5"', '"-1.400,5"', '"-1 400,5"', "\N{MINUS SIGN}1400.5"])
def test_numbers_as_a_spreadsheet_shows_them(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f"churn,pay\nno,{cell}\nyes,7\n")
    assert tables.read(tmp_path / "t.csv", TARGET)["pay"].tolist() == [-1400.5, 7]


def test_a_mistyped_number_is_named():
    spoiled = customers().astype({"calls": str})
    spoiled.loc[500, "calls"] = "#DIV/0!"
    with pytest.raises(DataError, match="'calls' holds '#DIV/0!'"):
        match(live.adapted(pipeline(SVC()), "svm"), spoiled, Stated(), TARGET)


def test_rows_that_the_model_cannot_take_or_that_have_no_label_are_left_out(tmp_path):
    holed = customers()
    holed.loc[:9, "use 2"], holed.loc[10:14, TARGET] = np.nan, np.nan
    holed.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    model = live.adapted(pipeline(SVC()), "svm")
    found, clean = (
        match(model, each, Stated(), TARGET) for each in (tmp_path / "t.csv", customers()[15:])
    )
    assert found.spec == clean.spec and (found.train.values == clean.train.values).all()


@given(
    st.lists(
        st.tuples(
            st.floats(), st.integers(-(2**62), 2**62), st.none() | st.text("aü;1", min_size=1)
        ),
        min_size=1,
    )
)
def test_a_frame_survives_being_kept_as_rows(cells):
    frame = pandas.DataFrame(cells, columns=["x", "count", "name"])
    back = frame_of(rows_of(frame))
    assert back[["x", "count"]].equals(frame[["x", "count"]])
    assert back["name"].fillna("").tolist() == frame["name"].fillna("").tolist()


def test_a_row_of_units_and_a_target_in_capitals(tmp_path):
    (tmp_path / "t.csv").write_text("age,income,LABEL\nyears,EUR,\n31,1200.5,yes\n45,88,no\n")
    frame = tables.read(tmp_path / "t.csv", "label")
    assert frame.to_numpy().tolist() == [[31, 1200.5, "yes"], [45, 88, "no"]]

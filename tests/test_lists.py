"""A list names exactly the people on it, or stops with the row and the cause."""

import csv
import re
import tracemalloc
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.styles import Font

from ownmark.errors import UsageError
from ownmark.platform import recipients

TWO = ["Ada King", "Bo Li"]


def read(folder, text, name="list.csv", column=None):
    (folder / name).write_bytes(text.encode())
    return recipients.resolve(f"@{folder / name}", column)


@pytest.mark.parametrize(
    "text",
    [
        "company,from,to\nAda King,2026-01-01,2026-12-31\nBo Li,1 Feb 2026,31/12/2026\n",
        "Full Name\nAda King\nBo Li\n",
        "FULL_NAME *,E-mail address\nAda King,a@x.org\nBo Li,\n",
        "Name (as on badge)\nAda King\nBo Li\n",
        "Customer name:\nAda King\nBo Li\n",
        "Destinataires\nAda King\nBo Li\n",
        "氏名\nAda King\nBo Li\n",
        "Name,Surname\nAda,King\nBo,Li\n",
        "Name,Surname\nAda King,King\nBo Li,Li\n",
        "Last name,First name,Company\nKing,Ada,Acme\nLi,Bo,Acme\n",
        "Name;Vorname\nKing;Ada\nLi;Bo\n",
        "Prénom;Nom\nAda;King\nBo;Li\n",
        "First name,Last name,Name\nA.,King,Ada King\nB.,Li,Bo Li\n",
        ",name\n0,Ada King\n1,Bo Li\n",
        "name,city\nAda King,Oslo\n\nName,City\nBo Li,Lima\n",
        "name,city\nAda King,Oslo\nBo Li,Lima\nAda King,Oslo\n",
        "name,email,order\nAda King,a@x.org,1\nBo Li,b@x.org,2\nAda King,A@X.org,3\n",
        'name,address\n"Ada King" ,"1 High St\nOslo"\nBo Li,"the ""Old"" Mill"\n',
        "To:,Sales\nExported,2026-01-01\nname,city\nAda King,Oslo\nBo Li,Lima\n",
        "Clients, spring\nname;city\nAda King;Oslo\nBo Li;Lima\n",
        "Customers\nName\nAda King\nBo Li\n",
        "| **Name** | City |\n|---|---|\n| Ada King | Oslo |\n| Bo Li | Lima |\n",
        "Ada King\n# customers, in Peru\nBo Li\n",
        "- Ada King\n- Bo Li\n",
        "id,name,city\n1,Ada King,Oslo\n2,Bo Li\n",
        "city,name,email\nOslo,Ada King,a@x.org\nLima,Bo Li\n",
        "name,city\nAda King,Oslo\n# the new ones\nBo Li,Lima\n",
        "name,email\nAda King,unknown\nBo Li,b@x.org\n",
        "file,to,company\na.pdf,Ada King,Acme\nb.pdf,Bo Li,Bolt\n",
        "Timestamp,Name,Customer\n2026-01-01,Ada King,Acme\n2026-01-02,Bo Li,Bolt\n",
        "id,name,customer\n1,Ada King,Acme\n2,Bo Li,Bolt\n",
        "Region,Name,Company\nNorth,Ada King,Acme\nSouth,Bo Li,Bolt\n",
        "1. Ada King\n2. Bo Li\n",
        '"Ada King",\n"Bo\u200b Li"\n',
    ],
)
@pytest.mark.parametrize("name", ["list.csv", "list.txt"])
def test_the_people_on_a_list_are_found(tmp_path, name, text):
    assert read(tmp_path, text, name) == TWO


@pytest.mark.parametrize(
    "names",
    [
        ["Total Energies", "Sum Ting", "Ann Page", "Count Basie", "Nan", "May"],
        ["Ford Motor Company", "Smith, Jo", "Acme, Inc.", "3M", "1. FC Köln", "007"],
        ["Client A", "Client B"],
        ["staff", "board", "press"],
        ["Jose", "José", "=bolt", 'Jo "Red" Li'],
        ["name@x.org", "Bo Li <list@x.org>"],
    ],
)
def test_names_that_only_resemble_something_else_are_kept(tmp_path, names):
    assert read(tmp_path, "\n".join(names), "list.txt") == names


@pytest.mark.parametrize("last", ["Cora,3", "Total Energies,4", "Cora"])
def test_a_last_row_that_is_no_total_is_kept(tmp_path, last):
    names = read(tmp_path, f"name,seats\nAcme,1\nBolt,2\n{last}\n")
    assert names == ["Acme", "Bolt", last.partition(",")[0]]


def test_a_pasted_to_line_gives_each_address(tmp_path):
    line = 'To: "King, Ada" <a@x.org>, Bo Li <b@x.org>'
    assert read(tmp_path, line, "to.txt") == ["King, Ada <a@x.org>", "Bo Li <b@x.org>"]


@pytest.mark.parametrize(
    ("text", "row", "cause"),
    [
        (
            "Name,Email\nJo,a@x.org\nAda,c@x.org\nJo,b@y.org\n",
            4,
            "a@x.org.*b@y.org.*share one copy",
        ),
        ("name,city\nJo,Oslo\nJo,Lima\n", 3, "share one copy"),
        ("name,contact\nJo,a@x.org\nJo,\n", 3, "share one copy"),
        ("Name,Surname,Id\nJo,Li,1\nJo,Li,2\n", 3, "'Jo Li'.*share one copy"),
        ("Name,Email\nAda,a@x.org\n,b@x.org\n", 3, "'b@x.org' has no name"),
        ("company,from,to\nAcme,Oslo,Lima\n", 1, "company or to.*--column 1 or --column 3"),
        ("id,to\n7,2026-12-31\n", 2, "is a date"),
        ('name,city\n"Acme,London\nBolt,Berlin\n', 2, "quote that is not closed"),
        ('name,city\nAcme,"London\nBolt,Berlin\nCora,"Madrid"\n', 2, "quote that is not closed"),
        ('name,city\nAcme,Oslo\nBolt,"\nCora,"\n', 3, "quote that is not closed"),
        ('acme\n"bolt', 2, "quote that is not closed"),
        ('name,city\n"Ada\nBo",Oslo\n', 2, "several recipients"),
        ('email\na@x.org\n"b@x.org, c@x.org"\n', 3, "several recipients"),
        ("name,city\nSmith, Jo,Oslo\n", 2, "columns of the heading"),
        ("name,city\nAcme,Oslo\nBolt;Lima\n", 3, "columns of the heading"),
        ("name,seats\nAcme,2\nTotal,2\n", 3, "'Total' could be a total"),
        ("name;seats\nAcme;2\nGesamt:;2\n", 3, "a total"),
        ("name,seats\nAcme,2\nAcme Total,2\nBolt,1\n", 3, "a total"),
        ("city,name\nOslo,Acme\nTotal,1\n", 3, "a total"),
        ("acme\nbolt\n(2 rows)\n", 3, "a footer"),
        ("acme\nPage 1 of 2\nbolt\n", 2, "a footer"),
        ("name,city\nAcme,Oslo\nExported on 4 January\n", 3, "a footer"),
        ("name,city\nAcme,Oslo\nBolt,Lima\n,\nInternal,\n", 5, "set apart"),
        ("acme\nbolt\n\nAsk Jo about the rest\n", 4, "set apart"),
        ("acme\nAsia:\nbolt\n", 2, "a heading or a remark"),
        ("name,city\nAcme,Oslo\ncity,name\nLima,Bolt\n", 3, "another heading"),
        ("Acme,Oslo\nName,City\nZed,Lima\n", 1, "above the heading"),
        ("Acme\nBolt\nName\nZed\n", 1, "above the heading"),
        ("vendor-a\nclient\nvendor-b\n", 1, "above the heading"),
        ("Ada King\nName\nUma Li\nZoe Ng\n", 1, "above the heading"),
        ("name,seats\nAcme,2\nBolt,3\nTotal licences,5\n", 4, "the sum of the rows"),
        ("name,seats\nAcme,2\nBolt,3\n2,5\n", 4, "the sum of the rows"),
        ("name,seats\nAcme,2\nSubtotal Asia,2\nBolt,3\n", 3, "a total"),
        ("name,city\nAcme,Oslo\nBolt,Lima\nSent from my phone\n", 4, "set apart"),
        ("name,email\nAda,a@x.org\n\nproduct,price\nWidget,3\n", 4, "set apart"),
        ("company,to\nAcme,2027\n", 1, "company or to"),
        ('name,city\nAcme",Oslo\n', 2, "quote that is not closed"),
        ("Board members\nAda King\nBo Li\n", 1, "could be a heading"),
        ("Teilnehmer\nAda\nBo\n", 1, "could be a heading"),
        ("Board mailing 2027\nAda\nBo\n", 1, "could be a heading"),
        ("Sähköposti\na@x.org\nb@x.org\n", 1, "could be a heading"),
        ("Customers\nOrt;Firma\nOslo;acme\n", 2, "could be a heading"),
        ("Ada King,a@x.org\n", 1, "several columns"),
        ("id,name,city\n1,Ann,Rome\nBob,Oslo\n3,Cy,Bern\n", 3, "fewer cells"),
        ("id,name,city,note\n1,Ann,Rome\nBob,Oslo\n", 3, "fewer cells"),
        ("team,name,city\nRed,Ann,Rome\nBob,Oslo\n", 3, "fewer cells"),
        ("id,name,email\n1,Ann,a@x.org\n2,b@x.org\n", 3, "fewer cells"),
        ("name,seats\nAcme,10\nBolt,20\nEurope Total,30\nCy,4\n", 4, "a total"),
        ("name,seats\nAcme,$10\nBolt,$20\nTotal Europe,$30\nCy,$4\n", 4, "the sum of the rows"),
        ("name,city\nNorth,\nAcme,Oslo\nSouth,\nBolt,Lima\n", 2, "title of a group"),
        ("name,city\nAda King,Oslo\nAsia,\nBo Li,Pune\n", 3, "title of a group"),
        ("name,city\nNEW ONES,\nAcme,Oslo\nBolt,Pune\n", 2, "title of a group"),
        ("name,email,dept\nJo,i@x.org,Sales\nJo,i@x.org,Legal\n", 3, "Sales.*Legal.*share one"),
        ("id,name,email\n1,Jo,i@x.org\n2,Jo,i@x.org\n", 3, "share one copy"),
        ("name,city\n# Ada,Rome\nBo,Oslo\n", 2, "a comment or a recipient"),
        ("name\n# 1 Nails\nBo\n", 2, "a comment or a recipient"),
        ("Passenger,To\nAnn,Rome\nBob,Oslo\n", 1, "Passenger or To"),
        ("From,To,Driver\nBern,Rome,Ann\nPisa,Oslo,Bob\n", 1, "To or Driver"),
        ("Employee,Recipient\nAnn,Yes\nBob,No\n", 1, "Employee or Recipient"),
        ("Order,Name,Customer\n1,Blue poster,Acme\n2,Red poster,Bolt\n", 1, "Name or Customer"),
        ("Name,Email\n#1001,a@x.org\n#1002,b@x.org\n", 1, "Name or Email"),
        ("name,email\nEnter a name,Enter an email\nAnn,a@x.org\n", 2, "second heading"),
        ("name,email\nText,Text\nAnn,a@x.org\n", 2, "second heading"),
        ("name\nWho are you?\nAnn\n", 2, "a heading or a remark"),
        ("company,contact\nAcme,Ann\nditto,Bob\n", 3, "stands in for a name"),
        ("BEGIN:VCARD\nVERSION:3.0\nFN:Ann Lee\nEND:VCARD\n", 1, "field of a record"),
        ("- name: Ann\n  city: Oslo\n", 1, "field of a record"),
        ("<a>Ann</a>\n<a>Bob</a>\n", 1, "JSON or XML"),
        ("name\nAcme\nTBD\n", 3, "stands in for a name"),
        ("name\n1.23457E+11\n", 2, "rounded number"),
        ("name\nAcme\nACME\n", 3, "look alike"),
        ("name\nAcme\n\u0410cme\n", 3, r"u0410cme.*look alike"),
        ("name\nO'Neil\nO\u2019Neil\n", 3, "look alike"),
        (f"name\nAcme\n{'x' * 201}\n", 3, "1 to 200 characters"),
    ],
)
def test_a_row_that_is_in_doubt_is_named(tmp_path, text, row, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        read(tmp_path, text)
    assert f"row {row} of" in str(raised.value)


@pytest.mark.parametrize("column", [None, 1, "name"])
def test_a_number_sign_may_begin_a_name_in_a_table(tmp_path, column):
    text = "name,city\n# 1 Nails,Rome\nBo,Oslo\n"
    assert read(tmp_path, text, column=column) == ["# 1 Nails", "Bo"]


def test_a_row_that_only_lacks_its_details_is_kept(tmp_path):
    text = "name,email\nCy Ng,\nAda King,a@x.org\nBo Li,b@x.org\n"
    assert read(tmp_path, text) == ["Cy Ng", *TWO]


def test_one_line_or_one_name_never_stands_for_two_people(tmp_path):
    for line in ("Ada King, Bo Li", "acme, bolt"):
        with pytest.raises(UsageError, match="several recipients"):
            read(tmp_path, line, "list.txt")
    for line in ("King, Ada", "Acme Tools, Inc."):
        assert read(tmp_path, line, "list.txt") == [line]
    with pytest.raises(UsageError, match="several recipients"):
        recipients.resolve("Ada King <a@x.org>, Bo Li <b@x.org>")


def test_the_advice_works(tmp_path):
    namesakes = "Name,Email\nJo,a@x.org\nJo,b@y.org\n"
    assert read(tmp_path, namesakes, column="Email") == ["a@x.org", "b@y.org"]
    assert read(tmp_path, "company,from,to\nAcme,Oslo,Lima\n", column=1) == ["Acme"]
    assert read(tmp_path, "name,name\nAda,Bo\n", column=2) == ["Bo"]
    assert read(tmp_path, "recipient\nReaders Digest\nBo\n") == ["Readers Digest", "Bo"]
    assert read(tmp_path, "recipient\nPartner\nBo\n") == ["Partner", "Bo"]
    assert read(tmp_path, "recipient\nAda, Bo, Cy\n", "list.txt") == ["Ada, Bo, Cy"]
    assert read(tmp_path, "name\nacme\n# Asia:\nbolt\n") == ["acme", "bolt"]
    assert recipients.resolve([f"@{tmp_path}/list.csv", "Total"]) == ["acme", "bolt", "Total"]


@pytest.mark.parametrize("text", ["Asiakas,Määrä\nAcme,2\nBolt,3\n", "Cora\nAcme,2\nBolt,3\n"])
def test_a_numbered_column_neither_takes_a_heading_nor_drops_a_name(tmp_path, text):
    with pytest.raises(UsageError, match=r"row 1 of.*could be a heading"):
        read(tmp_path, text, column=1)


def test_namesakes_and_look_alikes_are_found_across_lists_and_options(tmp_path):
    lists = {"a": "name,email\nJo,a@x.org\n", "b": "name,email\nJo,b@x.org\n", "c": "Jo\nBo\n"}
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
    a, b, c = (f"@{tmp_path / name}" for name in lists)
    assert recipients.resolve([a, c, "Jo", a]) == ["Jo", "Bo"]
    with pytest.raises(UsageError, match="share one copy"):
        recipients.resolve(["Jo", a, c, b])
    with pytest.raises(UsageError, match="look alike"):
        recipients.resolve(["bolt", "bolt\u200b"])


def saved(folder, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(folder / "list.xlsx")
    return folder / "list.xlsx"


def with_rows(path, rows):
    """The workbook with this XML added to its sheet."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members.items():
            new.writestr(name, content.replace(b"</sheetData>", f"{rows}</sheetData>".encode()))
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), "row 3.*hidden"),
        (lambda sheet: setattr(sheet["A3"], "font", Font(strike=True)), "row 3.*struck out"),
        (lambda sheet: setattr(sheet["A1"], "font", Font(bold=True)), "row 1.*a heading"),
        (lambda sheet: sheet.cell(3, 1, "=A1&A2"), "row 3.*calculate the workbook"),
    ],
)
def test_what_only_a_workbook_shows_is_heeded(tmp_path, change, cause):
    rows = [["Asiakas"], ["Ada"], ["Bo"], ["Cy"]]
    with pytest.raises(UsageError, match=cause):
        recipients.resolve(f"@{saved(tmp_path, rows, change)}")


def with_headed_sheet(sheet):
    other = sheet.parent.create_sheet("Cancelled")
    for row in (["Name"], ["Oldco"]):
        other.append(row)


@pytest.mark.parametrize(
    "rows", [[["Acme"], ["Bolt"]], [["Account", "Seats"], ["Acme", 2]], [["Acme", 1], ["Bolt", 2]]]
)
def test_a_heading_alone_does_not_choose_between_sheets_of_names(tmp_path, rows):
    path = saved(tmp_path, rows, with_headed_sheet)
    with pytest.raises(UsageError, match=r"row 1 of.*\(Sheet\).*the sheet Cancelled"):
        recipients.resolve(f"@{path}")
    assert recipients.resolve(f"@{path}", "Name") == ["Oldco"]


@pytest.mark.parametrize(
    "rows", [[["Notes"], ["Ask Jo before you change this."]], [["Item", "Price"], ["Poster", 2]]]
)
def test_a_sheet_of_notes_or_things_is_passed_over(tmp_path, rows):
    assert recipients.resolve(f"@{saved(tmp_path, rows, with_headed_sheet)}") == ["Oldco"]


def test_a_formula_gives_its_saved_value(tmp_path):
    cell = '<row r="{0}"><c r="A{0}" t="str"><f>B1</f><v>{1}</v></c></row>'
    path = with_rows(saved(tmp_path, [["name"]]), cell.format(2, "Ada") + cell.format(3, ""))
    assert recipients.resolve(f"@{path}") == ["Ada"]


@pytest.mark.parametrize(
    "rows",
    [
        '<row r="1048576"><c r="A1048576" s="0"/></row>',
        "".join(f'<row r="{n}"><c r="XFD{n}" s="0"/></row>' for n in range(3, 2000)),
    ],
    ids=["last row", "last column"],
)
def test_far_empty_cells_cost_nothing(tmp_path, rows):
    path = with_rows(saved(tmp_path, [["name"], ["acme"]]), rows)
    tracemalloc.start()
    try:
        assert recipients.resolve(f"@{path}") == ["acme"]
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_list_past_a_limit_is_refused_unread(tmp_path):
    path = with_rows(saved(tmp_path, [["name"]]), f"<row>{'<c/>' * 2_000_000}</row>")
    with pytest.raises(UsageError, match="past the limit"):
        recipients.resolve(f"@{path}")
    for text in ("a\n" * 2_000_000, "a" * 200_000):
        with pytest.raises(UsageError, match="past the limit"):
            read(tmp_path, text)


_PEOPLE = st.lists(
    st.from_regex(r"[A-ZÉ北][a-z]{1,4}( |, |-|'| \")[A-Z]q", fullmatch=True),
    min_size=2,
    max_size=6,
    unique_by=str.casefold,
)


@st.composite
def tables(draw):
    """The people, the rows of a list of them, and the place of its names."""
    people, place = draw(_PEOPLE), draw(st.integers(0, 2))
    heading = draw(st.sampled_from(["Name", "Full name", "RECIPIENT", "Customer", "Nom"]))
    rows = [["Seats", "Email"], *([str(n + 1), f"p{n}@x.org"] for n in range(len(people)))]
    for row, cell in zip(rows, [heading, *people], strict=True):
        row.insert(place, cell)
    for extra in draw(st.lists(st.sampled_from([[], ["", "", ""], rows[0]]), max_size=2)):
        rows.insert(draw(st.integers(1, len(rows))), extra)
    return (
        people,
        [*draw(st.sampled_from([[], [["Spring offer"]], [["Clients"], []]])), *rows],
        place,
    )


def written(folder, rows, form):
    if form == "xlsx":
        return saved(folder, rows)
    with (folder / "list.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=form).writerows(rows)
    return folder / "list.csv"


_FORMS = st.sampled_from([",", ";", "\t", "xlsx"])


@given(tables(), _FORMS)
def test_any_table_gives_exactly_its_people(tmp_path_factory, table, form):
    people, rows, _ = table
    assert recipients.resolve(f"@{written(tmp_path_factory.getbasetemp(), rows, form)}") == people


@given(tables(), _FORMS, st.data())
def test_any_row_that_is_no_new_person_stops_the_list(tmp_path_factory, table, form, data):
    people, rows, place = table
    wrong = ["", "Total", "#REF!", "n/a", "2027-01-04", people[0], people[0].swapcase()]
    row = ["9", "other@x.org"]
    row.insert(place, data.draw(st.sampled_from(wrong)))
    first = next(n for n, each in enumerate(rows) if people[0] in each)
    rows.insert(index := data.draw(st.integers(first + 1, len(rows))), row)
    with pytest.raises(UsageError, match=f"row {index + 1} of"):
        recipients.resolve(f"@{written(tmp_path_factory.getbasetemp(), rows, form)}")


_PIECES = ["name", "to", "Surname", "Ada", "a@x.org", "1", "# ", ":", " ", *',;\t|"\n\n\n\0']


@given(st.lists(st.lists(st.sampled_from(_PIECES), max_size=14), min_size=10, max_size=10))
def test_any_text_gives_names_from_it_or_a_usage_error(tmp_path_factory, texts):
    for text in map("".join, texts):
        for name, column in (("a.csv", None), ("a.txt", None), ("a.csv", 1), ("a.txt", 2)):
            try:
                names = read(tmp_path_factory.getbasetemp(), text, name, column)
            except UsageError as error:
                assert name in str(error)
            else:
                assert names and set(re.findall(r"\w", "".join(names))) <= set(text)

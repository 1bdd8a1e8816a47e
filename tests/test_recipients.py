import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ownmark.errors import OutputError, OwnmarkError, UsageError
from ownmark.platform import recipients
from ownmark.platform.marking import outputs

ENDINGS = (".onnx", ".pt2", "models:/")
NAMES = ["clinic-a", "Clínica Sur", "北京医院"]
LISTS = {
    "plain.txt": "clinic-a\nClínica Sur\n北京医院",
    "windows.TXT": "\ufeffclinic-a \r\n\r\n Cli\u0301nica Sur\r\n北京医院\r\nclinic-a\r\n",
    "headed.csv": "Recipient,city\nclinic-a,Oslo\nClínica Sur,Lima\n北京医院,北京\n",
    "titled.csv": "Clinics;\n;\ncity;name\nOslo;clinic-a\n;\nLima;Clínica Sur\n北京;北京医院\n",
    "customers.csv": "sep=;\nClient ;E-mail\nclinic-a;x\nClínica\xa0 Sur;\n北京医院\u200b;y\n",
    "column.csv": "Spring mailing, final\n\nRecipients\nclinic-a\nClínica Sur\n北京医院\n",
    "trailing.csv": "clinic-a;;\nClínica Sur;;\n;;\n北京医院;;\n",
    "title.txt": "To send on Monday:\nclinic-a;\nClínica Sur;\n北京医院\n",
    "fenced.txt": "```text\nclinic-a\nClínica Sur\n北京医院\n```\n",
    "pasted.txt": "clinic-a; Clínica Sur; 北京医院\n",
    "tabs.tsv": "id\tto\n1\tclinic-a\n2\tClínica Sur\n3\t北京医院\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_as_people_save_it_gives_the_same_names(tmp_path, name):
    (tmp_path / name).write_bytes(LISTS[name].encode())
    assert recipients.resolve(f"@{tmp_path / name}") == NAMES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a,Oslo\nb,Lima\n", "several columns.*--column"),
        (b"\n\n", "empty"),
        (b"Cl\xednica", "UTF-8"),
        (b"client,reader\na,b\n", "client or reader"),
        (b"Mailing for March\n\nacme\nbolt\n", "title or a recipient"),
        (b"name\nacme\n#N/A\n", "formula that failed"),
    ],
)
def test_an_unclear_list_says_why(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        recipients.resolve([f"@{tmp_path / 'list.csv'}"])


def test_a_comma_in_a_list_of_one_column_is_part_of_the_name(tmp_path):
    (tmp_path / "list.csv").write_text("recipient\nSmith, Jones\nA&amp;B\n")
    assert recipients.resolve(f"@{tmp_path / 'list.csv'}") == ["Smith, Jones", "A&amp;B"]


@pytest.mark.parametrize(
    ("text", "column"),
    [("Liste\nOrt;Firma\nOslo;acme\n;bolt\n", " firma"), ("Liste\nOslo,acme\nLima,bolt\n", 2)],
)
def test_a_column_is_chosen_by_heading_or_number(tmp_path, text, column):
    (tmp_path / "list.csv").write_text(text)
    assert recipients.resolve(f"@{tmp_path / 'list.csv'}", column) == ["acme", "bolt"]
    with pytest.raises(UsageError, match=r"no column 'kunde'.*begins: O"):
        recipients.resolve(f"@{tmp_path / 'list.csv'}", "Kunde")


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "List.XLSX"
    book.active.append(["Notes on this list"])
    sheet = book.create_sheet("Clinics")
    for row in (
        ["Clinics"],
        [],
        ["City", "Name"],
        *(["x", f" {n} "] for n in NAMES),
        [],
        ["x", 7.0],
    ):
        sheet.append(row)
    sheet.cell(sheet.max_row, 2).number_format = "000"
    book.save(path)
    assert recipients.resolve(f"@{path}") == [*NAMES, "007"]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UsageError, match=r"several sheets.*Clinics, Clinics Copy"):
        recipients.resolve(f"@{path}")
    path.write_text("name\nacme")
    with pytest.raises(UsageError, match="cannot be read as an xlsx"):
        recipients.resolve(f"@{path}")


@given(
    st.lists(st.from_regex(r"[A-Zé北][a-z,;\"]{0,5}\d", fullmatch=True), min_size=1, unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from([[], [["Our list"], []]]),
    st.integers(0, 2),
)
def test_any_headed_table_gives_its_names(tmp_path_factory, names, delimiter, title, before):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [[*["x"] * before, name, "y"] for name in ("Recipient", *names)]
        csv.writer(file, delimiter=delimiter).writerows([*title, *rows, []])
    assert recipients.resolve(f"@{path}") == names


def test_nobody_named_means_the_public():
    assert recipients.resolve(None) == ["public"]


@given(st.text(st.sampled_from("./\\~{}a "), max_size=6) | st.text())
def test_no_name_escapes_the_output_folder(tmp_path_factory, name):
    root = tmp_path_factory.getbasetemp() / "out"
    try:
        names = recipients.resolve([name])
        planned = outputs.plan(f"{root}/{{to}}/copy.onnx", names, {}, "cxr.pt2", ENDINGS)
    except OwnmarkError:
        return
    assert (root / planned[names[0]]).resolve().parent.parent == root


@pytest.mark.parametrize("template", ["copy.onnx", "{to}.onnx", "models:/{name}-{to}"])
def test_two_recipients_never_share_an_output(template):
    with pytest.raises(OutputError, match="would share"):
        outputs.plan(template, ["Acme", "acme"], {"name": "cxr"}, "cxr.pt2", ENDINGS)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{dir}/taken.onnx", "already exists"),
        ("{dir}/taken.onnx/copy.onnx", "not a writable folder"),
        ("{dir}/cxr.pt2", "is the source"),
        ("{dir}/copy.txt", "names no format"),
        ("{dir}/{who}.onnx", "but not {who}"),
        ("models:/cxr/2", "cannot name a registered model"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(tmp_path, template, cause):
    (tmp_path / "taken.onnx").touch()
    template, source = template.replace("{dir}", str(tmp_path)), str(tmp_path / "cxr.pt2")
    with pytest.raises(OwnmarkError, match=cause):
        outputs.check_free(
            outputs.plan(template, ["acme"], {}, source, ENDINGS)["acme"], source, False
        )

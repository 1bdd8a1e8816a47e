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
    "tabs.tsv": "id\tto\n1\tclinic-a\n2\tClínica Sur\n3\t北京医院\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_as_people_save_it_gives_the_same_names(tmp_path, name):
    (tmp_path / name).write_bytes(LISTS[name].encode())
    assert recipients.resolve(f"@{tmp_path / name}") == NAMES


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a,Oslo\nb,Lima\n", "several columns"), (b"\n\n", "empty"), (b"Cl\xednica", "UTF-8")],
)
def test_an_unclear_list_says_why(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        recipients.resolve([f"@{tmp_path / 'list.csv'}"])


def test_a_comma_in_a_list_of_one_column_is_part_of_the_name(tmp_path):
    (tmp_path / "list.csv").write_text("recipient\nSmith, Jones\nA&amp;B\n")
    assert recipients.resolve(f"@{tmp_path / 'list.csv'}") == ["Smith, Jones", "A&amp;B"]


def test_nobody_named_means_the_public():
    assert recipients.resolve(None) == ["public"]


@given(st.text(st.sampled_from("./\\~{}a "), max_size=6) | st.text())
def test_no_name_escapes_the_output_folder(tmp_path_factory, name):
    root = tmp_path_factory.getbasetemp() / "out"
    try:
        names = recipients.resolve([name])
        planned = outputs.plan(
            f"{root}/{{to}}/copy.onnx", names, {}, "cxr.pt2", ENDINGS, force=False
        )
    except OwnmarkError:
        return
    assert (root / planned[names[0]]).resolve().parent.parent == root


@pytest.mark.parametrize("template", ["copy.onnx", "{to}.onnx", "models:/{name}-{to}"])
def test_two_recipients_never_share_an_output(template):
    with pytest.raises(OutputError, match="would share"):
        outputs.plan(template, ["Acme", "acme"], {"name": "cxr"}, "cxr.pt2", ENDINGS, force=True)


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
        outputs.plan(template, ["acme"], {}, source, ENDINGS, force=False)

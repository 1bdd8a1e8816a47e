import shutil
import sys

import nets
import programs
import pytest
import torch
from programs import json_lines
from typer.testing import CliRunner

from ownmark.platform.cli import app

FINDING = {"schema", "suspect", "sha256", "verdict", "name", "scheme", "log10_p", "alpha"}
FINDING |= {"matches", "scores", "message", "reason", "run_id"}
COPY = {"schema", "source", "name", "scheme", "recipient", "copy", "output", "quality", "run_id"}


def ownmark(vault, *arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), env={"OWNMARK_HOME": str(vault.path)})


@pytest.fixture(scope="module")
def suspects(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    (folder / "error.onnx").write_bytes(b"junk")
    shutil.copy(lab.b.output, folder / "match.ONNX")
    nets.export(lab.source, folder / "no-match.onnx")
    broken = nets.Wrapped(lab.source, after=lambda logits: logits * torch.nan)
    nets.export(broken, folder / "inconclusive.onnx")
    return {path.stem: path for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("verdicts", "status"),
    [
        (["match"], 0),
        (["no-match"], 1),
        (["error"], 2),
        (["inconclusive"], 3),
        (["no-match", "inconclusive"], 3),
        (["no-match", "inconclusive", "match"], 0),
        (["error", "match"], 2),
    ],
)
def test_exit_status_and_one_json_line_a_suspect(lab, suspects, verdicts, status):
    result = ownmark(lab.vault, "verify", *map(suspects.get, verdicts), "--json")
    lines = json_lines(result.stdout)
    assert result.exit_code == status and [line["verdict"] for line in lines] == verdicts
    assert all(line.keys() >= FINDING for line in lines)


def test_a_folder_of_suspects_states_the_chance_of_any_false_match(lab, suspects):
    result = ownmark(lab.vault, "verify", suspects["match"].parent)
    assert "4 suspects" in result.stderr and "4e-09" in result.stderr
    assert "issued to clinic-b" in result.stdout and "clinic-a" not in result.stdout
    assert "mlflow ui --backend-store-uri" in result.stdout.splitlines()[-1]


def test_list(lab):
    assert [x["copy"] for x in json_lines(ownmark(lab.vault, "list", "--json").stdout)] == [
        lab.a.copy,
        lab.b.copy,
    ]
    table = ownmark(lab.vault, "list", "--to", "clinic-b").stdout
    assert lab.b.copy in table and "clinic-a" not in table


def test_the_first_mark_makes_a_private_key_and_says_so(vault, digit_folder, tmp_path):
    (vault.path / "key").unlink()
    (tmp_path / "clinics.csv").write_text("Recipient;City\nclinic-a;Oslo\n")
    quick = ["--arch", "paper", "--size", 16, "--epochs", 8]
    assert ownmark(vault, "train", "cxr", "--data", digit_folder, *quick).exit_code == 0
    assert not (vault.path / "key").exists()

    to = f"@{tmp_path / 'clinics.csv'}"
    result = ownmark(vault, "mark", "models:/cxr/1", "--data", digit_folder, "--to", to, "--json")
    (line,) = json_lines(result.stdout)
    assert result.exit_code == 0 and line.keys() >= COPY
    assert line["output"] == "models:/cxr-clinic-a/1" and "Back it up" in result.stderr
    assert (vault.path / "key").stat().st_mode & 0o777 == 0o600
    assert ownmark(vault, "verify", "models:/cxr-clinic-a/1").exit_code == 0
    assert ownmark(vault, "verify", "models:/cxr/1").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "cxr", "--data", "absent"], "absent does not exist"),
        (["mark", "absent.pt", "--data", "."], "absent.pt does not exist"),
        (["mark", "m.pt", "--scheme", "ink"], "no scheme 'ink'"),
        (["mark", "m.pt", "--to", "@absent.csv"], "absent.csv cannot be read"),
        (["mark", "m.pt", "--size", "big"], "--size big"),
        (["verify", "m.onnx", "--alpha", "2"], "alpha"),
        (["verify", "\x1b[2Jm.onnx"], "m.onnx does not exist"),
    ],
)
def test_an_error_is_one_line_and_exit_status_2(lab, arguments, cause):
    result = ownmark(lab.vault, *arguments, "--json")
    assert result.exit_code == 2 and cause in json_lines(result.stdout)[0]["reason"]
    assert cause in result.stderr and result.stderr.count("\n") == 1 and "\x1b" not in result.stderr


def imported(*arguments, **variables):
    done = programs.run(sys.executable, "-X", "importtime", *arguments, **variables)
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_importing_and_help_load_no_framework():
    for arguments in (["-c", "import ownmark"], ["-m", "ownmark", "--help"]):
        assert not imported(*arguments) & {"numpy", "mlflow", "torch"}


def test_verifying_an_onnx_file_does_not_import_torch(lab):
    modules = imported("-m", "ownmark", "verify", lab.b.output, OWNMARK_HOME=lab.vault.path)
    assert "onnxruntime" in modules and "torch" not in modules


def test_images_are_marked_and_searched_without_torch(studio, tmp_path):
    home = {"OWNMARK_HOME": studio.vault.path}
    out = tmp_path / "copy.png"
    modules = imported("-m", "ownmark", "mark", studio.source, "--to", "acme", "--out", out, **home)
    modules |= imported("-m", "ownmark", "verify", studio.source, "--exit-zero", **home)
    assert "onnxruntime" in modules and "torch" not in modules

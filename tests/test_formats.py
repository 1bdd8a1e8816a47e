"""What an earlier release made still opens and verifies. formats/make.py froze it."""

import json
import shutil
from pathlib import Path

import pytest

from ownmark import Vault, audit
from ownmark.schemes import SCHEMES

FROZEN = sorted((Path(__file__).parent / "formats").glob("*.zip"))


@pytest.fixture(scope="module", params=FROZEN, ids=lambda path: path.stem)
def frozen(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("frozen"))
    (folder / "vault" / "key").chmod(0o600)
    return folder, Vault.open(folder / "vault"), json.loads((folder / "expected.json").read_text())


def test_every_scheme_is_frozen(frozen):
    assert {each["scheme"] for each in frozen[2].values()} == SCHEMES.keys()


def test_the_ledger_is_whole(frozen):
    _, vault, expected = frozen
    assert [check for check in vault.doctor() if check.state == "failed"] == []
    assert [copy.copy for copy in vault.list()] == [each["copy"] for each in expected.values()]


def test_each_marked_file_names_its_recipient_and_the_source_nobody(frozen):
    folder, vault, expected = frozen
    for file, own in expected.items():
        finding = vault.verify(folder / file)
        assert [(m.recipient, m.copy) for m in finding.matches] == [(own["recipient"], own["copy"])]
        assert finding.message == own["message"]
        assert [each.copy for each in finding.matches[0].via] == own.get("via", [])
    assert vault.verify(folder / "unmarked.png").verdict == "no-match"


def test_each_bundle_passes_its_audit(frozen):
    folder, _, expected = frozen
    assert [fault for file in expected for fault in audit(folder / f"{file}.zip").faults] == []


def test_the_vault_goes_on_being_used(frozen):
    folder, vault, _ = frozen
    vault = Vault.open(shutil.copytree(vault.path, folder / "later"))
    (copy,) = vault.mark(folder / "unmarked.png", "later", out=folder / "later.png")
    assert [match.copy for match in vault.verify(copy.output).matches] == [copy.copy]

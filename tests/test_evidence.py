"""Bundles, as an outsider checks them, and as a dishonest owner would bend them."""

import json
import pickle
import shutil
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import nets
import numpy as np
import pdfs
import pictures
import programs
import pytest
from conftest import KEY
from test_cli import ownmark as command

import ownmark
from ownmark import Vault
from ownmark.datasets import edits
from ownmark.errors import BundleError, DataError, OutputError, StampError
from ownmark.keys import Key
from ownmark.registry.records import Draw
from ownmark.schemes.font import record
from ownmark.verifiers.evidence import bundle

OWNER = Key(bytes.fromhex(KEY))
SCHEMES = ["trigger", "ring", "rdwt", "font"]


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def resigned(path, contents, key=OWNER, **changes):
    contents = dict(contents)
    manifest = bundle.Manifest.model_validate_json(contents.pop("manifest.json"))
    del contents["manifest.sig"]
    manifest = manifest.model_copy(update={"owner": key.public.raw.hex(), **changes})
    bundle.write(path, key, manifest, contents)
    return path


def named(contents, ending):
    return next(name for name in contents if name.endswith(ending))


@pytest.fixture(scope="module")
def cases(lab, studio, board, tmp_path_factory):
    """By scheme: the vault, the finding, the bundle, and an innocent suspect."""
    folder, made = tmp_path_factory.mktemp("cases"), {}
    for scheme, each in zip(SCHEMES, (lab, studio, studio, board), strict=True):
        vault = Vault.open(shutil.copytree(each.vault.path, folder / scheme))
        if scheme == "trigger":
            leak, innocent = lab.b.output, lab.a.output
        elif scheme == "font":
            leak = pictures.save(folder / "page.png", board.page("bob", 1)[116:300, 100:700])
            innocent = pictures.save(folder / "other.png", board.page("cy", 1))
        else:
            copy, innocent = studio.copies["bolt"], studio.copies["cog"].output
            if scheme == "rdwt":
                out = folder / "worded.png"
                (copy,) = vault.mark(studio.source, "dot", scheme=scheme, message="hi", out=out)
            leak = pictures.save(
                folder / f"{scheme}.jpg", edits.rotate(pictures.shown(copy.output), 9)
            )
        finding = vault.verify(leak)
        made[scheme] = vault, finding, finding.save(folder / f"{scheme}.zip"), innocent
    return made


@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_audit_recomputes_the_finding_and_says_what_it_trusts(cases, scheme):
    _, finding, saved, innocent = cases[scheme]
    audit = ownmark.audit(saved.path, owner=saved.owner)
    assert audit.valid and audit.matches[0].recipient == finding.matches[0].recipient
    assert audit.matches[0].log10_p == pytest.approx(finding.log10_p, rel=0.02)
    assert "no timestamp" in audit.summary and "keys" in audit.summary and audit.log10_tries > 9
    assert "--owner checks" in ownmark.audit(saved.path).summary

    assert ownmark.audit(saved.path, suspect=finding.suspect).valid
    other = ownmark.audit(saved.path, suspect=innocent)
    assert not other.valid and "does not match" in other.faults[0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_any_member_altered_dropped_or_swapped_fails_by_name(cases, scheme, tmp_path):
    whole = members(cases[scheme][2].path)
    for name, other in zip(whole, [*list(whole)[1:], "manifest.json"], strict=True):
        flipped = whole[name][:-1] + bytes([whole[name][-1] ^ 1])
        for contents in (
            whole | {name: flipped},
            {each: content for each, content in whole.items() if each != name},
            whole | {name: whole[other]},
        ):
            audit = ownmark.audit(zipped(tmp_path / "bent.zip", contents))
            assert not audit.valid and name in " ".join(audit.faults), name
    audit = ownmark.audit(zipped(tmp_path / "bent.zip", whole | {"note.txt": b"guilty"}))
    assert audit.faults == ["note.txt was added."]


def test_a_bundle_that_was_signed_again_fails_where_the_owner_is_pinned(cases, tmp_path):
    saved = cases["ring"][2]
    forged = resigned(tmp_path / "forged.zip", members(saved.path), Key.generate())
    audit = ownmark.audit(forged, owner=saved.owner)
    assert not audit.valid and "manifest.sig is by the key" in audit.faults[0]


def test_the_owners_signature_does_not_make_a_claim_true(cases, tmp_path):
    def faults(contents, **changes):
        return " ".join(ownmark.audit(resigned(tmp_path / "lie.zip", contents, **changes)).faults)

    _, finding, saved, innocent = cases["ring"]
    whole = members(saved.path)
    assert "does not match" in faults(whole | {"suspect.jpg": Path(innocent).read_bytes()})
    assert "is not the key" in faults(whole | {named(whole, "key"): b"00" * 32})
    patterns = next(name for name in whole if name.startswith("patterns/"))
    assert "not what its name says" in faults(whole | {patterns: whole[patterns][::-1]})
    louder = bundle.Claim(copy_id=finding.matches[0].copy, log10_p=-500)
    assert "claims a log10 p" in faults(whole, claims=[louder])

    whole = members(cases["font"][2].path)
    pages = named(whole, "pages")
    index, layout = (record.unpacked(kind, whole[pages]) for kind in (record.Index, record.Layout))
    layout.slots[:2] = layout.slots[1::-1].copy()
    assert "not the page that was recorded" in faults(whole | {pages: record.packed(index, layout)})
    index.pages[-1] = 0
    assert "not a set of pages" in faults(whole | {pages: record.packed(index, layout)})


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_bundle_holds_one_key_and_names_no_other_recipient(cases, scheme):
    vault, finding, saved, _ = cases[scheme]
    everything = b"".join(members(saved.path).values())
    draws = vault._home.ledger().find(Draw)
    secrets = [OWNER, OWNER.derive("patterns", draws[0].name, 1)]
    others = [each for each in draws if each.copy_id != finding.matches[0].copy]
    for key in secrets + [each.key(OWNER) for each in others]:
        assert key.secret not in everything and key.secret.hex().encode() not in everything
    assert not any(f'"{each.recipient}"'.encode() in everything for each in others)


def test_of_a_document_it_holds_only_the_matched_page(cases):
    saved = cases["font"][2]
    contents = members(saved.path)
    index = record.unpacked(record.Index, contents[named(contents, "pages")])
    assert index.pages[1] == 0 < index.pages[2] and b"%PDF" not in b"".join(contents.values())
    assert (saved.weakened, saved.renewed) == (0, False)


@pytest.mark.parametrize("scheme", ["ring", "rdwt"])
def test_later_copies_get_a_new_generation_and_earlier_ones_still_verify(
    cases, studio, tmp_path, scheme
):
    vault, finding, saved, _ = cases[scheme]
    assert saved.weakened == 2 + (scheme == "rdwt") and "Later copies" in saved.summary
    options = {"scheme": scheme, "message": "later" if scheme == "rdwt" else None}
    (copy,) = vault.mark(studio.source, "acme", out=tmp_path / "later.png", **options)
    assert copy.copy != studio.copies["acme"].copy
    (draw,) = vault._home.ledger().find(Draw, copy_id=copy.copy)
    assert draw.generation == 2 and f"patterns/{draw.patterns}" not in members(saved.path)
    for each in (copy, studio.copies["acme"]):
        assert [match.copy for match in vault.verify(each.output).matches] == [each.copy]
    assert vault.verify(copy.output).message == options["message"]
    assert "could forge this mark" in vault.verify(finding.suspect).notes[-1]


def test_a_models_next_copy_has_new_patterns(cases, lab, tmp_path):
    vault, _, saved, _ = cases["trigger"]
    (copy,) = vault.mark(
        lab.source, "clinic-c", name="digits", data=lab.data, out=tmp_path / "c.onnx"
    )
    assert saved.weakened == 1
    for each in (copy, lab.a):
        assert [match.copy for match in vault.verify(each.output).matches] == [each.copy]
    assert len({each.patterns for each in vault._home.ledger().find(Draw)}) == 2


def test_an_endpoint_is_asked_everything_and_an_auditor_can_ask_it_again(lab, spare, tmp_path):
    def respond(inputs):
        return 200, {"predictions": nets.scores(lab.b.model, np.float32(inputs)).argmax(1).tolist()}

    with programs.endpoint(respond) as url:
        done = command(spare, "verify", url, "--evidence", tmp_path / "case.zip", "--json")
        assert json.loads(done.stdout)["scores"]["queries"] == lab.b.quality["queries"]
        assert "transcript is what the suspect gave" in ownmark.audit(tmp_path / "case.zip").summary
        assert command(spare, "audit", tmp_path / "case.zip", "--suspect", url).exit_code == 0
        stopped = spare.verify(url)
    audit = ownmark.audit(stopped.save(tmp_path / "stopped.zip").path)
    assert audit.matches[0].log10_p == pytest.approx(stopped.log10_p)


def test_arrays_originals_and_pdfs_go_into_bundles_too(cases, studio, board, tmp_path):
    vault = cases["ring"][0]
    leak = edits.perspective(studio.pixels(), 0.08)
    saved = vault.verify(leak, original=studio.source).save(tmp_path / "array.zip")
    assert saved.has_original and "It is the file that" in ownmark.audit(saved.path).summary
    saved = cases["font"][0].verify(board.copies["di"].output).save(tmp_path / "pdf.zip")
    assert ownmark.audit(saved.path).matches[0].recipient == "di"


def test_what_cannot_be_evidence_is_refused(cases, studio, tmp_path):
    vault, finding, saved, _ = cases["ring"]
    with pytest.raises(OutputError, match="already exists"):
        finding.save(saved.path)
    with pytest.raises(BundleError, match="no evidence to save"):
        vault.verify(studio.source).save(tmp_path / "none.zip")
    assert pickle.loads(pickle.dumps(finding)) == finding
    changing = vault.verify(shutil.copy(finding.suspect, tmp_path / "leak.jpg"))
    (tmp_path / "leak.jpg").write_bytes(b"")
    with pytest.raises(DataError, match="changed since"):
        changing.save(tmp_path / "none.zip")
    done = command(vault, "verify", studio.source, "--evidence", tmp_path / "none.zip")
    assert done.exit_code == 1 and not (tmp_path / "none.zip").exists()
    assert command(vault, "verify", "a.png", "b.png", "--evidence", "x.zip").exit_code == 2


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape", "a/../../escape", "a\\..\\b", "C:x"])
def test_a_member_that_could_escape_is_refused(tmp_path, name):
    with pytest.raises(BundleError, match="escape its folder"):
        ownmark.audit(zipped(tmp_path / "bad.zip", {name: b"x"}))


def test_a_bundle_past_the_limits_or_no_zip_is_refused(cases, tmp_path, monkeypatch):
    for content, cause in ((b"junk", "not a bundle"), (None, "does not exist")):
        path = tmp_path / f"{cause}.zip"
        content and path.write_bytes(content)
        with pytest.raises(BundleError, match=cause):
            ownmark.audit(path)
    with pytest.raises(BundleError, match="twice"):
        ownmark.audit(zipped(tmp_path / "twice.zip", {"key": b"a", "KEY": b"b"}))
    monkeypatch.setattr(bundle, "MAX_BYTES", 1000)
    with pytest.raises(BundleError, match="past the limit"):
        ownmark.audit(cases["ring"][2].path)


def test_the_command_audits_with_no_vault_and_loads_no_mlflow(cases, tmp_path, nobody):
    nowhere = {"OWNMARK_HOME": tmp_path / "none", "MLFLOW_TRACKING_URI": nobody}
    paths = [each[2].path for each in cases.values()]
    script = f"import ownmark, sys; assert all(ownmark.audit(p).valid for p in {paths})"
    script += "; assert not {'mlflow', 'torch'} & sys.modules.keys()"
    assert programs.run(sys.executable, "-c", script, **nowhere).stderr == ""
    done = programs.run("ownmark", "audit", paths[0], "--owner", "0" * 32, **nowhere)
    assert done.returncode == 1 and "NOT valid" in done.stdout and not (tmp_path / "none").exists()


def test_a_timestamp_dates_the_key_and_is_checked_against_the_auditors_roots(vault, tmp_path):
    source = pdfs.typeset(tmp_path / "memo.pdf", "\n".join(pdfs.LINES))
    (plain,) = vault.mark(source, "ann", out=tmp_path / "plain.pdf")
    with programs.authority(tmp_path / "tsa") as (url, root):
        ann, _ = vault.mark(source, ["ann", "bob"], tsa=url, out=tmp_path / "{to}.pdf")
    (again,) = vault.mark(source, "ann", out=tmp_path / "again.pdf")
    assert again.copy == ann.copy != plain.copy

    path = vault.verify(ann.output).save(tmp_path / "case.zip").path
    audit = ownmark.audit(path, roots=root)
    assert audit.valid and "An authority under your roots" in audit.summary
    assert abs((datetime.now(UTC) - datetime.fromisoformat(audit.stamped)).total_seconds()) < 600
    assert ownmark.audit(path).stamped is None and "--roots checks" in ownmark.audit(path).summary
    with programs.authority(tmp_path / "other") as (_, other):
        assert "does not hold under these roots" in ownmark.audit(path, roots=other).faults[0]
    undated = vault.verify(plain.output).save(tmp_path / "plain.zip").path
    assert "no timestamp" in ownmark.audit(undated, roots=root).faults[0]

    whole = members(path)
    papers = named(whole, "record.json")
    for change, fault in (
        ({papers: whole[papers].replace(b'"ann"', b'"bob"')}, "committed to for this recipient"),
        ({papers: whole[papers].replace(b'"memo"', b'"deal"')}, "another commitment"),
        ({named(whole, "seed"): b"11" * 32}, "committed to for this recipient"),
    ):
        assert fault in ownmark.audit(resigned(tmp_path / "lie.zip", whole | change)).faults[0]


@pytest.mark.parametrize("answer", [(500, b""), (200, b"<html>"), None])
def test_without_its_timestamp_no_copy_is_made(
    vault, studio, tmp_path, nobody, monkeypatch, answer
):
    with programs.endpoint(lambda _: answer, parse=bytes) as url:
        monkeypatch.setenv("OWNMARK_TSA", url if answer else nobody)
        with pytest.raises(StampError, match="timestamp authority"):
            vault.mark(studio.source, "acme", out=tmp_path / "acme.png")
    assert not (tmp_path / "acme.png").exists() and not vault._home.ledger().count(Draw)

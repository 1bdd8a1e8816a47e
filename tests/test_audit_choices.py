"""An audit trusts nothing that the accuser could choose after seeing the test bits."""

import hashlib
import json
import shutil
import zipfile
from dataclasses import replace
from math import comb
from pathlib import Path

import numpy as np
import pdfs
import pictures
import pikepdf
import programs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_cli import ownmark as command
from test_evidence import members, named, resigned

import ownmark
from ownmark import Vault
from ownmark.datasets.synthetic import minutes
from ownmark.errors import BundleError, UsageError
from ownmark.schemes.font import record
from ownmark.schemes.font.bits import PAGE_SHIFT, Code
from ownmark.verifiers.evidence import bundle
from ownmark.verifiers.evidence.documents import log10_page_choices
from ownmark.verifiers.shelf import Shelf

SLIDES = 40


def own_vault(fixture, folder):
    return Vault.open(shutil.copytree(fixture.vault.path, folder / "vault"))


def claim_of(contents, log10_p):
    (claim,) = bundle.Manifest.model_validate_json(contents["manifest.json"]).claims
    return [claim.model_copy(update={"log10_p": log10_p})]


@pytest.fixture(scope="module")
def deck(new_vault, tmp_path_factory):
    """A vault with many small slides marked for ann and bob, and an honest bundle on ann."""
    vault, folder, words = new_vault(), tmp_path_factory.mktemp("deck"), minutes(5, 60).split()
    with pikepdf.new() as pdf:
        font = pikepdf.Dictionary(
            Type=pikepdf.Name.Font, Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Helvetica
        )
        resources = pdf.make_indirect(pikepdf.Dictionary(Font={"/F": pdf.make_indirect(font)}))
        for lines in np.random.default_rng(0).choice(words, (SLIDES, 3, 6)):
            page = pdf.add_blank_page(page_size=(320, 80))
            text = " ".join(f"({' '.join(line)}) '" for line in lines)
            page.Contents = pdf.make_stream(f"BT /F 12 Tf 16 TL 12 72 Td {text} ET".encode())
            page.Resources = resources
        pdf.save(folder / "deck.pdf")
    ann, bob = vault.mark(folder / "deck.pdf", ["ann", "bob"], out=folder / "{to}.pdf")
    slide = pictures.save(folder / "slide.png", pdfs.drawn(ann.output, 7, 150))
    return vault, ann, bob, vault.verify(slide).save(folder / "slide.zip").path


def test_pages_chosen_where_two_readers_agree_frame_nobody(deck, tmp_path):
    vault, ann, bob, honest = deck
    shelf = Shelf.open(vault._home.key(), vault._home.ledger(), None, {})
    index, layout = shelf.library.indexes[0], shelf.library.layout(0)
    slots = layout.slots[layout.slots >= 0]
    first, second = (Code(slots).signs(key, draw.patterns) for draw, key in shelf.draws(0))
    chosen = np.argsort(-np.bincount(slots >> PAGE_SHIFT, first * second))[: SLIDES // 3]
    contents = members(honest)
    contents[named(contents, "pages")] = record.packed(*record.extract(index, layout, chosen))
    forged = resigned(tmp_path / "forged.zip", contents, claims=claim_of(contents, -3))

    # Were the choice not counted, these pages of bob's would pass for ann's at this alpha.
    audit = ownmark.audit(forged, suspect=bob.output, alpha=0.05)
    assert audit.intact and not audit.valid and not audit.matches
    assert f"chose {len(chosen)} of the document's {SLIDES} pages" in audit.faults[0]
    assert ownmark.audit(forged, suspect=ann.output).valid


def test_an_honest_bundle_of_one_page_pays_only_for_that_choice(deck):
    (match,) = ownmark.audit(deck[3]).matches
    claimed = json.loads(members(deck[3])["manifest.json"])["claims"][0]["log10_p"]
    assert match.log10_p == pytest.approx(claimed + np.log10(4 * SLIDES), abs=0.7)


def test_honest_bundles_of_a_long_pdf_and_of_a_mixed_one_are_valid(deck, tmp_path):
    vault, ann, bob, _ = deck
    audit = ownmark.audit(vault.verify(ann.output).save(tmp_path / "long.zip").path)
    assert audit.exit_status == 0 and [match.copy for match in audit.matches] == [ann.copy]

    with pikepdf.open(ann.output) as hers, pikepdf.open(bob.output) as his, pikepdf.new() as mixed:
        mixed.pages.extend([hers.pages[3], his.pages[20]])
        mixed.save(tmp_path / "mixed.pdf")
    audit = ownmark.audit(vault.verify(tmp_path / "mixed.pdf").save(tmp_path / "mixed.zip").path)
    found = {match.recipient: (match.name, match.part) for match in audit.matches}
    assert found == {"ann": ("deck", "page 1"), "bob": ("deck", "page 2")}
    assert "deck issued to bob (page 2; by chance" in audit.summary


def test_the_numbering_of_shapes_changes_no_score(deck, tmp_path):
    contents = members(deck[3])
    member = named(contents, "pages")
    index, layout = (record.unpacked(k, contents[member]) for k in (record.Index, record.Layout))
    own, inks = index.shapes, [layout.ink(each) for each in index.shapes]
    shapes, ends = np.arange(len(own), dtype=np.int32), np.cumsum(list(map(len, inks)))
    contents[member] = record.packed(
        record.Index(shapes, index.pages, index.signatures[own], index.digests[own]),
        replace(layout, windows=layout.windows[own], ends=ends, inks=b"".join(inks)),
    )
    split = ownmark.audit(resigned(tmp_path / "split.zip", contents))
    assert split.valid and split.matches == ownmark.audit(deck[3]).matches


@given(st.integers(1, 300))
def test_all_the_sets_of_pages_share_one_alpha(total):
    shares = (comb(total, k) * 10 ** -log10_page_choices(k, total) for k in range(1, total + 1))
    assert sum(shares) <= 1 + 1e-9


@pytest.fixture(scope="module")
def proof(studio, tmp_path_factory):
    """The members of an honest bundle that holds the original."""
    folder = tmp_path_factory.mktemp("proof")
    finding = own_vault(studio, folder).verify(studio.copies["acme"].output, original=studio.source)
    return members(finding.save(folder / "case.zip").path)


def faint(studio, path, share):
    source = pictures.shown(studio.source).astype(float)
    dither = np.random.default_rng(0).uniform(-0.5, 0.5, source.shape)
    mixed = source + share * (studio.pixels() - source) + dither
    return pictures.save(path, np.rint(mixed).clip(0, 255).astype(np.uint8))


def test_only_the_recorded_source_is_subtracted(studio, proof, tmp_path):
    doctored = faint(studio, tmp_path / "doctored.png", -0.3).read_bytes()
    contents = proof | {"original.png": doctored}
    audit = ownmark.audit(resigned(tmp_path / "true.zip", contents))
    assert audit.valid and "not the recorded source, so it was not subtracted" in audit.summary

    contents["suspect.png"] = studio.source.read_bytes()
    audit = ownmark.audit(resigned(tmp_path / "framed.zip", contents))
    assert not audit.valid and "not the recorded source" in audit.faults[0]

    papers = json.loads(contents[member := named(contents, "record.json")])
    papers["issue"]["source"] = hashlib.sha256(doctored).hexdigest()
    edited = resigned(tmp_path / "edited.zip", contents | {member: json.dumps(papers).encode()})
    assert "is not the record of copy" in ownmark.audit(edited).faults[0]

    # With no timestamp the whole record is the owner's word, which --suspect does not take.
    papers["draw"]["source"] = papers["issue"]["source"]
    edited = resigned(tmp_path / "edited.zip", contents | {member: json.dumps(papers).encode()})
    assert not ownmark.audit(edited, suspect=studio.source).valid


def test_a_step_that_marking_never_uses_is_refused(proof, tmp_path):
    audit = ownmark.audit(resigned(tmp_path / "step.zip", proof, step=61))
    assert audit.faults == ["No picture is marked at a step of 61."]


def test_a_claim_is_made_once(proof, tmp_path):
    audit = ownmark.audit(resigned(tmp_path / "twice.zip", proof, claims=claim_of(proof, -20) * 2))
    assert audit.faults == ["manifest.json claims one copy twice."]


def test_the_auditors_alpha_decides(studio, tmp_path):
    vault = own_vault(studio, tmp_path)
    findings = (
        vault.verify(faint(studio, tmp_path / "faint.png", share), alpha=0.01)
        for share in np.geomspace(0.03, 0.5, 16)
    )
    finding = next(each for each in findings if each.matches)
    assert finding.log10_p > -9
    case = finding.save(tmp_path / "weak.zip").path
    audit = ownmark.audit(case)
    assert audit.intact and not audit.valid and "alpha is 1e-09" in audit.faults[0]
    assert command(vault, "audit", case).exit_code == 1
    assert command(vault, "audit", case, "--alpha", "0.01").exit_code == 0
    with pytest.raises(UsageError, match="between 0 and 1"):
        ownmark.audit(case, alpha=1)


def test_every_copy_under_one_timestamp_counts_whatever_the_manifest_says(vault, studio, tmp_path):
    with programs.authority(tmp_path / "tsa") as (url, root):
        copy, *_ = vault.mark(studio.source, list("abcd"), tsa=url, out=tmp_path / "{to}.png")
    case = vault.verify(copy.output).save(tmp_path / "case.zip").path
    understated = resigned(tmp_path / "few.zip", members(case), candidates=1)
    assert ownmark.audit(understated, roots=root).matches == ownmark.audit(case).matches


def test_a_transcript_is_only_the_accusers_word_until_the_test_is_repeated(lab, spare, tmp_path):
    case = spare.verify(lab.b.output).save(tmp_path / "case.zip").path
    # A file that is passed off as the suspect changes nothing, for no model is read from it.
    padded = members(case) | {"suspect.onnx": Path(lab.b.output).read_bytes()}
    for each in (case, resigned(tmp_path / "padded.zip", padded, suspect="suspect.onnx")):
        done = command(spare, "audit", each)
        assert done.exit_code == 3 and "scored anew" not in done.stdout
        assert "valid, but its transcript is only the accuser's word" in done.stdout.split("\n")[0]
    stated = json.loads(command(spare, "audit", case, "--json").stdout)
    assert stated["valid"] and stated["transcript_only"]
    assert stated["matches"][0]["name"] == "digits"
    done = command(spare, "audit", case, "--suspect", lab.b.output, "--trust")
    assert done.exit_code == 0 and "accuser's word" not in done.stdout


@pytest.mark.parametrize("transcript", [[], {"layer": "other"}, {"answers": [], "sequential": 0}])
def test_a_transcript_of_nonsense_is_a_fault(lab, spare, tmp_path, transcript):
    contents = members(spare.verify(lab.b.output).save(tmp_path / "case.zip").path)
    contents[named(contents, "transcript.json")] = json.dumps(transcript).encode()
    audit = ownmark.audit(resigned(tmp_path / "nonsense.zip", contents))
    assert audit.intact and audit.faults and audit.exit_status == 1


@pytest.mark.parametrize("member", ["suspect.npy", "suspect/pages", "copies/a/transcript.json"])
def test_a_member_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch, member):
    monkeypatch.setattr(bundle, "_MAX_HELD_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, bytes(2 << 20))
    with pytest.raises(BundleError, match="20 times its packed size"):
        ownmark.audit(tmp_path / "bomb.zip")

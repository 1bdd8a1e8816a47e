"""Folders, globs and zips: one run, one table, and a bad file that stops nothing."""

import csv
import os
import pickle
import shutil
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import mlflow
import numpy as np
import pictures
import programs
import pytest
import tables
from hypothesis import given
from hypothesis import strategies as st
from nets import named
from sklearn.ensemble import RandomForestClassifier

from ownmark import IncompleteError, audit
from ownmark.datasets import edits
from ownmark.datasets.synthetic import minutes
from ownmark.errors import DataError, OutputError, OwnmarkError, UsageError
from ownmark.media.files import sha256_of
from ownmark.media.listing import Listing
from ownmark.platform.crews.pool import Pool
from ownmark.platform.crews.window import in_order
from ownmark.platform.home import Home
from ownmark.platform.tables import table
from ownmark.registry.clerk import Clerk
from ownmark.registry.records import Issue, Refusal
from ownmark.verifiers.images.targets import load_targets
from ownmark.verifiers.rosters import Roster

TO = ["acme", "=bolt"]


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def runs_of(vault):
    client = mlflow.MlflowClient(vault.tracking_uri)
    return client, client.search_runs([client.get_experiment_by_name("ownmark").experiment_id])


@pytest.fixture(scope="module")
def shop(new_vault, tmp_path_factory):
    """A folder of every kind of file, good and bad, marked for two customers."""
    root, vault = tmp_path_factory.mktemp("shop"), new_vault()
    sources = pictures.archive(root / "in", 2)
    (sources / "deep").mkdir()
    pictures.save(sources / "deep" / "shot.JPG", pictures.photo(5), quality=92)
    pictures.save_scene(sources / "deep" / "scene.tif", pictures.bands())
    (sources / "deep" / "scene.imd").write_text("satId = X;\nEND;\n")
    (sources / "memo.txt").write_text(minutes(3, 5))
    (sources / "broken.png").write_bytes((sources / "00.png").read_bytes()[:300])
    (sources / "prices.ods").write_text("not for us")
    (sources / ".hidden.png").touch()
    options = {"out": root / "out/{to}/{file}", "csv": root / "made.csv"}
    return vault, root, list(vault.mark_each(sources, TO, **options))


def test_a_mixed_folder_keeps_its_shape_and_a_bad_file_stops_nothing(shop):
    vault, root, results = shop
    made = ["00.png", "01.png", "deep/scene.imd", "deep/scene.tif", "deep/shot.JPG", "memo.pdf"]
    assert files_in(root / "out") == sorted(f"{to}/{name}" for to in TO for name in made)
    (failure,) = (each for each in results if each.outcome == "failed")
    assert "broken.png is corrupt" in failure.reason
    assert {c.sha256 for c in vault.list()} == {sha256_of(Path(c.output)) for c in vault.list()}


def test_a_batch_is_one_run_with_a_table(shop):
    vault, root, results = shop
    (run_id,) = {each.run_id for each in results}
    client, runs = runs_of(vault)
    (run,) = (each for each in runs if each.info.run_id == run_id)
    assert run.data.metrics == {"made": 10, "failed": 1} and run.info.status == "FINISHED"
    logged = client.load_table(run.info.experiment_id, "results.json", [run_id])
    assert Counter(logged["recipient"].dropna()) == dict.fromkeys(TO, 5)
    assert [row["recipient"] for row in rows_of(root / "made.csv")][:2] == ["acme", "'=bolt"]


def test_a_batch_makes_the_copies_that_one_call_would(shop, vault):
    _, root, results = shop
    (alone,) = vault.mark(root / "in" / "01.png", "acme", out=root / "alone.png")
    assert (alone.copy, alone.sha256) in [
        (c.copy, c.sha256) for c in results if c.outcome == "made"
    ]


def test_verifying_a_folder_finds_what_each_call_would(shop, tmp_path):
    vault, root, _ = shop
    shutil.copytree(root / "out" / "=bolt", found := tmp_path / "found")
    shutil.copy(root / "in" / "00.png", found / "innocent.png")
    turned = edits.rotate(pictures.shown(root / "out/acme/deep/shot.JPG"), 12)
    pictures.save(found / "crawled?id=7", turned, format="PNG")
    (found / "empty.jpg").touch()
    before = len(runs_of(vault)[1])
    findings = list(vault.verify_each(found, csv=tmp_path / "found.csv"))
    assert len(runs_of(vault)[1]) == before + 1
    assert Counter(f.verdict for f in findings) == {"match": 6, "no-match": 1, "error": 1}
    assert [row["verdict"] for row in rows_of(tmp_path / "found.csv")] == [
        f.verdict for f in findings
    ]
    for finding in (each for each in findings if each.verdict != "error"):
        alone = vault.verify(finding.suspect)
        assert (alone.matches, alone.scores) == (finding.matches, finding.scores)
        assert bool(finding.report) == bool(finding.matches)
        assert not finding.report or named(finding)[0] in Path(finding.report).read_text()


def test_a_second_run_makes_only_what_is_missing(vault, tmp_path):
    sources = pictures.archive(tmp_path / "in", 2)
    # The copies lie among the sources, and are not taken for more of them.
    options = {"to": TO, "out": sources / "{to}-{file}", "jobs": 1}
    first = vault.mark(sources, **options)
    (sources / "acme-01.png").unlink()
    second = vault.mark(sources, **options)
    assert [Path(c.output).name for c in second if not c.kept] == ["acme-01.png"]
    assert {c.sha256 for c in second} == {c.sha256 for c in first} and len(vault.list()) == 4
    (sources / "acme-00.png").write_text("somebody's edit")
    with pytest.raises(
        IncompleteError, match=r"acme-00.png (is one of the sources|already exists)"
    ):
        vault.mark(sources, **options)
    assert (sources / "acme-00.png").read_text() == "somebody's edit"


def test_a_killed_batch_is_finished_by_the_same_command(vault, tmp_path):
    pictures.archive(tmp_path / "in", 12)
    (tmp_path / "to.txt").write_text("\n".join("abcdefghijklmnop"))
    command = ["ownmark", "mark", "in", "--to", "@to.txt", "--jobs", "1", "--json"]
    (scratch := tmp_path / "scratch").mkdir()
    own = {"OWNMARK_HOME": vault.path, "TMPDIR": scratch}
    environment = programs.environment(**own)
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as killed:
        killed.stdout.readline()
        killed.kill()
    left = {sha256_of(tmp_path / "marked" / name) for name in files_in(tmp_path / "marked")}
    assert 0 < len(left) < 192 and left <= {copy.sha256 for copy in vault.list()}
    for folder in scratch.iterdir():
        os.utime(folder, (0, 0))
    done = programs.run(*command, cwd=tmp_path, **own)
    assert done.returncode == 0, done.stderr
    assert sum(line.get("kept", 0) for line in programs.json_lines(done.stdout)) == len(left)
    assert len(files_in(tmp_path / "marked")) == len(vault.list()) == 192
    assert not list(scratch.iterdir())


def test_a_full_disk_leaves_only_whole_copies_that_the_ledger_knows(vault, tmp_path):
    programs.need("bwrap")
    pictures.archive(tmp_path / "in", 6)
    (tmp_path / "marked").mkdir()
    script = "ownmark mark in --jobs 1; echo $?; find marked -type f -exec sha256sum {} +"
    small = ["bwrap", "--dev-bind", "/", "/", "--size", 400_000, "--tmpfs", tmp_path / "marked"]
    done = programs.run(*small, "sh", "-c", script, cwd=tmp_path, OWNMARK_HOME=vault.path)
    status, *left = done.stdout.partition("mlflow.db\n")[2].splitlines()
    assert status == "2" and "No space left" in done.stderr and 0 < len(left) < 6
    assert {line.split()[0] for line in left} <= {copy.sha256 for copy in vault.list()}


def test_two_sources_never_share_an_output_even_by_force(vault, tmp_path):
    sources = pictures.archive(tmp_path / "in", 1)
    pictures.save(sources / "00.bmp", pictures.photo(4, 320, 256))
    with pytest.raises(IncompleteError, match="also the output of") as raised:
        vault.mark(sources, out=tmp_path / "out/{file}", force=True, jobs=1)
    assert [c.sha256 for c in raised.value.copies] == [sha256_of(tmp_path / "out/00.png")]
    with pytest.raises(UsageError, match=r"Put \{file\} in --out"):
        vault.mark(sources, out=tmp_path / "one.png")
    with pytest.raises(UsageError, match="looks like a path"):
        vault.mark(sources, "../x")


def test_a_copy_among_the_sources_is_refused_and_named(shop, tmp_path):
    vault, root, _ = shop
    pictures.save(tmp_path / "resaved.jpg", pictures.shown(root / "out/acme/00.png"), quality=95)
    shutil.copy(root / "out/acme/memo.pdf", tmp_path)
    (tmp_path / "again.pdf").write_bytes((tmp_path / "memo.pdf").read_bytes() + b"\n")
    results = list(vault.mark_each(tmp_path, "cog", out=tmp_path / "out/{file}", jobs=1))
    assert len(results) == 3
    assert all("already marked" in each.reason and "to acme" in each.reason for each in results)


def test_a_zip_is_marked_and_verified_and_no_member_leaves_the_folder(shop, vault, tmp_path):
    root = shop[1]
    with zipfile.ZipFile(tmp_path / "in.ZIP", "w") as archive:
        for name in ("00.png", "deep/scene.tif", "deep/scene.imd"):
            archive.write(root / "in" / name, name.replace("/", "\\"))  # as PowerShell does
        for name in ("../../escaped.png", "/rooted.png", "__MACOSX/._00.png"):
            archive.writestr(name, (root / "in" / "01.png").read_bytes())
    with pytest.raises(IncompleteError, match="looks like a path") as raised:
        vault.mark(tmp_path / "in.ZIP", "acme", out=tmp_path / "a/b/{file}")
    assert files_in(tmp_path / "a") == ["b/00.png", "b/deep/scene.imd", "b/deep/scene.tif"]
    assert raised.value.copies[0].source == f"{tmp_path}/in.ZIP/00.png"
    leak = shutil.make_archive(tmp_path / "leak", "zip", tmp_path / "a")
    photo, scene = vault.verify_each(leak)
    assert named(photo) == named(scene) == ["acme"] and photo.suspect == f"{leak}/b/00.png"
    assert audit(photo.save(tmp_path / "case.zip").path).valid


def test_what_a_listing_holds(shop, tmp_path):
    sources = shop[1] / "in"

    def listed(*given):
        return [each.folder + Path(each.name).name for each in Listing.of(given).items]

    assert listed(f"{sources}/0*.png", sources / "00.png") == ["00.png", "01.png"]
    assert listed(f"{sources}/**/s*") == ["deep/scene.tif", "deep/shot.JPG"]
    assert Listing.of([sources]).left_out == [f"{sources}/memo.txt", f"{sources}/prices.ods"]
    os.mkfifo(tmp_path / "pipe.png")
    assert "holds no image" in Listing.of([tmp_path]).items[0].fault
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    assert "cannot be opened as a zip" in Listing.of([tmp_path]).items[0].fault
    (tmp_path / "a[1].png").touch()
    assert not Listing.of([tmp_path / "a[1].png"]).many


def test_a_member_that_would_fill_the_disk_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.png", bytes(300 << 20))
    (item,) = Listing.of([tmp_path / "bomb.zip"]).items
    with pytest.raises(DataError, match="300 MiB, past the limit"), item.fetched():
        pass


def test_one_sources_copies_spread_over_the_workers(vault, tmp_path):
    source = tables.pipeline(RandomForestClassifier(30))
    joblib.dump(source, tmp_path / "churn.joblib")
    options = {"data": tables.customers(), "target": tables.TARGET, "jobs": 2}
    copies = vault.mark(tmp_path / "churn.joblib", "abc", out=tmp_path / "{to}.joblib", **options)
    copies += vault.mark(source, ["d", "e"], name="live", out=tmp_path / "{to}.onnx", **options)
    assert [named(vault.verify(c.model or c.output)) for c in copies] == [["abc"], ["d"], ["e"]]


def test_a_finished_job_on_one_file_is_not_quietly_repeated(vault, tmp_path):
    source = pictures.archive(tmp_path, 1) / "00.png"
    options = {"out": tmp_path / "{to}.png", "scheme": "rdwt", "message": "one"}
    vault.mark(source, "a", **options)
    assert [copy.kept for copy in vault.mark(source, ["a", "b"], **options)] == [True, False]
    for to, message in ((["a", "b"], "one"), (["a", "c"], "two")):
        with pytest.raises(OutputError, match="already exists"):
            vault.mark(source, to, **options | {"message": message})


def test_a_lost_worker_is_replaced_and_a_deadly_file_fails_alone():
    with Pool(1, 1) as pool:
        os.kill(pool.call(os.getpid), signal.SIGKILL)
        assert pool.call(sum, [1, 2]) == 3
        with pytest.raises(OwnmarkError, match="ended 2 workers"):
            pool.call(os._exit, 1)
        with pytest.raises(OwnmarkError, match="Unexpected ZeroDivisionError"):
            pool.call(divmod, 1, 0)
        assert "mlflow" not in pool.call(lambda: list(sys.modules))


def test_workers_get_no_key_that_signs_or_unseals(shop, tmp_path, monkeypatch):
    vault, root, _ = shop
    sent, send, publish = [], Pool._send, Pool._publish
    monkeypatch.setattr(Pool, "_send", lambda pool, task: sent.append(task) or send(pool, task))
    monkeypatch.setattr(Pool, "_publish", lambda p, t, c: sent.append(c) or publish(p, t, c))
    given = [root / "in" / "00.png", root / "in" / "memo.txt"]
    vault.mark(given, "cog", out=tmp_path / "{file}", scheme="rdwt", jobs=1)
    assert [named(each) for each in vault.verify_each(tmp_path, jobs=1)] == [["cog"]] * 2
    key = Home(vault.path, None, None).key()
    patterns = [key.derive("patterns", name, 1) for name in ("images", "memo")]
    secrets = [key, key.derive("signing"), *patterns, *(p.derive("sealing") for p in patterns)]
    assert len(sent) > 5 and not [s for s in secrets for each in sent if s.secret in each]


def test_a_batchs_threads_share_ledger_entries(shop):
    home = Home(shop[0].path, None, None)
    clerk = Clerk(home.store, home.key().public, home.path, lambda: True)
    before, subject = len(clerk.entries()), clerk.find(Issue)[0].subject()
    refusals = [Refusal(**subject, copy_id=str(n), recipient="r", reason="") for n in range(20)]
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda each: clerk.append(home.key(), [each]), refusals))
    assert set(home.ledger().find(Refusal)) == set(refusals) and len(clerk.entries()) < before + 3


def test_test_bits_are_kept_sealed_and_read_the_same(vault, tmp_path, monkeypatch):
    monkeypatch.setattr("ownmark.registry.summaries._FEW_ROWS", 2)
    vault.mark(pictures.archive(tmp_path / "in", 2), TO, out=tmp_path / "{to}/{file}", jobs=1)
    home = Home(vault.path, None, None)
    kept = load_targets(home.key(), home.ledger())[0].rosters["ring"]
    assert len(kept) == 4 and kept.content[8:40] not in (home.path / "index.db").read_bytes()
    (home.path / "index.db").unlink()
    assert load_targets(home.key(), home.ledger())[0].rosters["ring"] == kept


@pytest.mark.parametrize("copies", [100, 30_000])
def test_a_roster_finds_the_closest_copies(copies):
    random = np.random.default_rng(copies)
    roster, scores = Roster(random.bytes(40 * copies)), random.normal(size=256)
    ids, signs = roster.copies(np.arange(copies))
    assert set(roster.closest(scores, 32)) == set(np.argsort(signs @ scores)[-32:])
    assert pickle.loads(pickle.dumps(roster)).at(ids[7][:10]).tolist() == [7]


@given(st.lists(st.integers(1, 5), max_size=30), st.integers(1, 8))
def test_a_window_keeps_the_order_and_never_runs_far_ahead(weights, width):
    begun = []
    results = in_order(
        lambda n: begun.append(n) or n, range(len(weights)), width, weights.__getitem__
    )
    for number, result in enumerate(results):
        assert result == number and sum(weights[number : max(begun)]) < width
    assert sorted(begun) == list(range(len(weights)))


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    typed = ["=1+1", " @SUM(A1)", "-2", "\t=x", "007", "1/2", "12e3", "acme", "4711", "北京", -9.5]
    with table(["cell"], tmp_path / "t.csv", force=False) as made:
        for each in typed:
            made.add("made", {"cell": each})
    cells = [row["cell"] for row in rows_of(tmp_path / "t.csv")]
    assert cells == [f"'{each}" for each in typed[:7]] + list(map(str, typed[7:]))
    with pytest.raises(OutputError, match="already exists"), table([], tmp_path / "t.csv", False):
        pass

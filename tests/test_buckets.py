"""Sources, copies and suspects in a real S3 server."""

import shutil
from pathlib import Path

import fsspec
import pictures
import programs
import pytest
import s3fs
from nets import named

from ownmark import IncompleteError, audit
from ownmark.datasets.synthetic import minutes
from ownmark.errors import DataError, MissingExtraError, OutputError, UsageError
from ownmark.media import buckets
from ownmark.media.listing import Listing
from ownmark.platform.tables import table


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with (
        programs.seaweedfs(tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield fsspec.filesystem("s3", use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()


def test_from_a_bucket_to_a_bucket_and_again(store, vault, tmp_path):
    sources = pictures.archive(tmp_path / "in" / "2027 é", 2).parent
    pictures.save_scene(sources / "scene.tif", pictures.bands())
    (sources / "scene.imd").write_text("satId = X;\nEND;\n")
    (sources / "memo.txt").write_text(minutes(3, 5))
    store.put(str(sources), "shop/in", recursive=True)
    options = {"to": ["a", "b"], "out": "s3://shop/out/{to}/{file}"}
    assert len(vault.mark("s3://shop/in", **options, csv="s3://shop/made.csv")) == 8
    made = ["2027 é/00.png", "2027 é/01.png", "memo.pdf", "scene.imd", "scene.tif"]
    assert sorted(store.find("shop/out/b")) == [f"shop/out/b/{name}" for name in made]
    assert b"s3://shop/in/memo.txt,a,made" in store.cat("shop/made.csv")
    assert [named(each) for each in vault.verify_each("s3://shop/out/b/")] == [["b"]] * 4
    assert [named(each) for each in vault.verify_each("s3://shop/out/*/*.pdf")] == [["a"], ["b"]]

    store.rm("shop/out/a/scene.tif")
    again = vault.mark("s3://shop/in", **options)
    assert [copy.output for copy in again if not copy.kept] == ["s3://shop/out/a/scene.tif"]
    store.pipe("shop/out/b/memo.pdf", b"somebody's")
    with pytest.raises(IncompleteError, match="already exists"):
        vault.mark("s3://shop/in", **options)
    assert store.cat("shop/out/b/memo.pdf") == b"somebody's"
    assert len({copy.copy for copy in vault.list()}) == 8


def test_one_object_with_its_evidence(store, vault, tmp_path):
    store.put(str(pictures.archive(tmp_path, 1) / "00.png"), "shop/one.png")
    (copy,) = vault.mark("s3://shop/one.png", "acme", out="s3://shop/acme.png")
    finding = vault.verify(copy.output, original="s3://shop/one.png")
    assert finding.suspect == copy.output and finding.matches[0].source == "s3://shop/one.png"
    assert audit(finding.save(tmp_path / "case.zip").path).valid


def test_models_and_zips_are_suspects_there_too(store, lab, tmp_path):
    store.put(lab.b.output, "shop/found/b.onnx")
    (tmp_path / "leak").mkdir()
    shutil.copy(lab.a.output, tmp_path / "leak")
    store.put(
        shutil.make_archive(tmp_path / "leak", "zip", tmp_path / "leak"), "shop/found/leak.zip"
    )
    assert [named(f) for f in lab.vault.verify_each("s3://shop/found")] == [
        ["clinic-b"],
        ["clinic-a"],
    ]
    with pytest.raises(UsageError, match="use verify_each"):
        lab.vault.verify("s3://shop/found")


def test_the_server_itself_refuses_to_replace_an_object(store, tmp_path):
    store.pipe("shop/taken.png", b"first")
    (tmp_path / "second").write_text("second")
    with pytest.raises(OutputError, match="already exists"):
        buckets.put("s3://shop/taken.png", tmp_path / "second", replace=False)
    assert store.cat("shop/taken.png") == b"first"


def test_what_is_absent_or_forbidden_is_named(store, studio):
    with pytest.raises(DataError, match="no such bucket or object"):
        studio.vault.verify("s3://shop/absent.png")
    own = {"OWNMARK_HOME": studio.vault.path, "AWS_SECRET_ACCESS_KEY": "wrong-secret"}
    done = programs.run("ownmark", "verify", "s3://shop/absent.png", **own)
    assert done.returncode == 2 and "s3://shop/absent.png cannot be read" in done.stderr
    assert "wrong-secret" not in done.stderr


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("ownmark.errors.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"\[s3\]"):
        buckets.digest_at("s3://shop/one.png")


def test_the_object_that_is_named_is_read_and_no_picture_is_skipped_for_its_name(store, studio):
    leak, clean = Path(studio.copies["acme"].output).read_bytes(), studio.source.read_bytes()
    for key in ("image[1].png", "2027 [final]/x.png", "crawl/get.php", "crawl/a.jpg?w=800"):
        store.pipe_file(f"shop/odd/{key}", leak)
    for key in ("image1.png", "scan 1.png", "2027 f/x.png"):
        store.pipe_file(f"shop/odd/{key}", clean)
    store.pipe_file("shop/odd/crawl/empty.log", b"")

    def found(key):
        items = Listing.of([f"s3://shop/odd/{key}"]).items
        return [each.fault or each.location.removeprefix("s3://shop/odd/") for each in items]

    assert named(studio.vault.verify("s3://shop/odd/image[1].png")) == ["acme"]
    for key in ("2027 [final]", "2027 [final]/", "2027 [final]/x.png", "2027 [final]/*.png"):
        assert found(key) == ["2027 [final]/x.png"]
    assert found("crawl/") == found("cr*") == ["crawl/a.jpg?w=800", "crawl/get.php"]
    assert found("crawl/a.jpg?w=800") == ["crawl/a.jpg?w=800"]
    assert found("image[0-9].png") == ["image1.png"]
    assert "no such bucket or object" in found("scan [1].png")[0]
    assert "versions of an object" in found("image1.png?versionId=3")[0]
    assert [named(f) for f in studio.vault.verify_each("s3://shop/odd/crawl")] == [["acme"]] * 2


def test_a_partial_csv_is_replaced_there_too(store):
    with pytest.raises(KeyboardInterrupt), table(["a"], "s3://shop/t.csv", False) as made:
        made.add("made", {"a": "first"})
        raise KeyboardInterrupt
    with table(["a"], "s3://shop/t.csv", False) as made:
        made.add("made", {"a": "again"})
    assert store.cat("shop/t.csv").endswith(b"a\r\nagain\r\n")

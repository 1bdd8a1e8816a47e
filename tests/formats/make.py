"""Freeze today's formats as N.zip: a vault, and a marked file and a bundle of every scheme.

    python tests/formats/make.py N

Run it when a format changes, and never replace an earlier zip. The key in it is public.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import nets  # noqa: E402
import pictures  # noqa: E402
import programs  # noqa: E402
import tables  # noqa: E402
from sklearn.ensemble import RandomForestClassifier  # noqa: E402

from ownmark import Vault  # noqa: E402
from ownmark.datasets.synthetic import minutes  # noqa: E402


def sources():
    """Each copy's file, with its source and options."""
    images, labels = nets.digits(side=24)
    network, data = nets.trained(nets.cnn, (images, labels)), (images[:400], labels[:400])
    photo = pictures.save(Path("photo.png"), pictures.photo(3, 384, 320))
    Path("memo.txt").write_text(minutes(2, 4))
    table = {"data": tables.customers(), "target": tables.TARGET, "name": "churn"}
    return {
        "trigger.onnx": (network, {"name": "digits", "data": data, "max_drop": 5}),
        "wm-class.onnx": (
            network,
            {"name": "wm", "data": data, "max_drop": 5, "scheme": "wm-class"},
        ),
        "table.onnx": (tables.pipeline(RandomForestClassifier(12)), table),
        "ring.jpg": (photo, {}),
        "scene.tif": (pictures.save_scene(Path("in.tif"), pictures.bands(4, 320, 1)), {}),
        "rdwt.png": (photo, {"scheme": "rdwt", "message": "order 4711"}),
        "font.pdf": (Path("memo.txt"), {}),
        "again.png": (Path("frozen/ring.jpg"), {"from_copy": True}),
        "again.pdf": (Path("frozen/font.pdf"), {"from_copy": True}),
    }


def fill(authority):
    Path("frozen/vault").mkdir(parents=True)
    Path("frozen/vault/key").write_text("f0" * 32)
    vault, expected = Vault.open("frozen/vault"), {}
    for file, (source, options) in sources().items():
        recipient = f"Clínica {Path(file).stem}"
        dated = {"tsa": authority} if file in ("ring.jpg", "font.pdf") else {}
        (copy,) = vault.mark(source, recipient, out=f"frozen/{file}", **options, **dated)
        vault.verify(copy.output).save(f"frozen/{file}.zip")
        expected[file] = {"recipient": recipient, "copy": copy.copy, "scheme": copy.scheme}
        expected[file] |= {"message": options.get("message")}
        if options.get("from_copy"):
            expected[file]["via"] = [expected[source.name]["copy"]]
    shutil.copy("photo.png", "frozen/unmarked.png")
    Path("frozen/expected.json").write_text(json.dumps(expected, indent=1))


def strip(home):
    """Only the key and the ledger's store stay, with no trace of where they were made."""
    for each in [*home.iterdir(), home / "artifacts/ownmark"]:
        if each.name not in ("key", "mlflow.db", "artifacts"):
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    with closing(sqlite3.connect(home / "mlflow.db", isolation_level=None)) as database:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            update = f"UPDATE {table} SET {column} = replace({column}, ?, 'file:///vault')"
            database.execute(update, [home.as_uri()])
        database.execute("VACUUM")


if __name__ == "__main__":
    assert not (HERE / f"{sys.argv[1]}.zip").exists()
    with TemporaryDirectory() as scratch, programs.authority(Path(scratch, "tsa")) as (url, _):
        os.chdir(scratch)
        fill(url)
        strip(Path("frozen/vault").resolve())
        shutil.make_archive(HERE / sys.argv[1], "zip", "frozen")

import shutil

import numpy as np
import pytest
from PIL import Image
from test_images import SCAN, dicom

from ownmark.datasets import folders
from ownmark.errors import DataError


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(SCAN).save(root / name, "PNG")
    return root


def five(folder, suffix=".png"):
    return [f"{folder}/{number}{suffix}" for number in range(5)]


def counts(location):
    folder = folders.ClassFolder.open(location)
    return folder.classes, len(folder.train), len(folder.test)


SPLIT = [
    name for part in ("train", "test") for c in ("ill", "well") for name in five(f"{part}/{c}")
]
LAYOUTS = {
    "split": SPLIT,
    "in wrapper folders": [f"archive/dataset/{name}" for name in SPLIT],
    "upper case": [n.replace("train", "Train").replace(".png", ".PNG") for n in SPLIT],
    "validation for test": [name.replace("test", "val") for name in SPLIT],
    "a folder a patient": [name.replace(".png", "/study/front.jpeg") for name in SPLIT],
    "with more beside it": [*SPLIT, *five("full-resolution/ill"), "cover.png", "train/cover.png"],
    "with clutter": [*SPLIT, "train/ill/._0.png", "train/.DS_Store", "__MACOSX/train/ill/0.png"],
}


@pytest.mark.parametrize("zipped", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_download_gives_the_same_samples_as_a_clean_folder(tmp_path, layout, zipped):
    root = tree(tmp_path / "data", *LAYOUTS[layout])
    location = shutil.make_archive(root, "zip", root) if zipped else root
    assert counts(location) == (("ill", "well"), 10, 10)
    loaded = folders.load(folders.ClassFolder.open(location).test, (*SCAN.shape, 1))
    assert (loaded.values[..., 0] == SCAN).all() and loaded.labels.tolist() == [0] * 5 + [1] * 5


def test_without_a_split_a_fifth_is_held_out(tmp_path):
    assert counts(tree(tmp_path, *five("ill"), *five("well"))) == (("ill", "well"), 8, 2)


def test_a_class_may_be_called_train(tmp_path):
    assert counts(tree(tmp_path, *five("bus"), *five("train"))) == (("bus", "train"), 8, 2)


def test_masks_are_not_samples(tmp_path):
    names = [
        n for c in ("ill", "well") for part in ("images", "masks") for n in five(f"{c}/{part}")
    ]
    assert counts(tree(tmp_path, *names)) == (("ill", "well"), 8, 2)


def test_dicom_needs_no_suffix(tmp_path):
    tree(tmp_path, *five("ill"), *five("well"))
    for name in ("IM0001", "1.2.840.113", "scan.DCM"):
        (tmp_path / "ill" / name).write_bytes(dicom(SCAN))
    (tmp_path / "ill" / "README").write_text("Not a scan.")
    folder = folders.ClassFolder.open(tmp_path)
    loaded = folders.load([*folder.train, *folder.test], (*SCAN.shape, 1))
    assert np.bincount(loaded.labels).tolist() == [8, 5] and (loaded.values[..., 0] == SCAN).all()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (None, "does not exist"),
        ([], "holds no PNG"),
        (["0.png", "1.png"], "no class folders"),
        (five("ill"), "only the class 'ill'"),
        (five("train/ill") + five("test/ill"), "only the class 'ill'"),
        (SPLIT + five("test/Ill2"), "test images of"),
    ],
)
def test_a_folder_that_cannot_be_learned_from_says_why(tmp_path, names, cause):
    root = tmp_path / "data"
    if names is not None:
        root.mkdir()
        tree(root, *names)
    with pytest.raises(DataError, match=cause):
        folders.ClassFolder.open(root)


def test_a_corrupt_image_is_named(tmp_path):
    (tree(tmp_path, *SPLIT) / "train/well/3.png").write_bytes(b"<html>404</html>")
    with pytest.raises(DataError, match=r"train/well/3\.png is corrupt"):
        folders.load(folders.ClassFolder.open(tmp_path).train, (8, 8, 1))


def test_a_cut_off_zip_is_named(tmp_path):
    archive = tmp_path / "data.zip"
    shutil.make_archive(tmp_path / "data", "zip", tree(tmp_path / "data", *SPLIT))
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(DataError, match="whole zip"):
        folders.ClassFolder.open(archive)


def test_a_link_that_loops_is_refused(tmp_path):
    (tree(tmp_path, *SPLIT) / "train/ill/again").symlink_to(tmp_path / "train")
    with pytest.raises(DataError, match="loop"):
        folders.ClassFolder.open(tmp_path)


def test_real_sets_are_listed_as_published(shared_data):
    assert counts(shared_data / "cxr") == (("covid", "non-covid"), 2000, 300)
    assert counts(shared_data / "small-sets" / "cifar10-6000.zip")[1:] == (5000, 1000)

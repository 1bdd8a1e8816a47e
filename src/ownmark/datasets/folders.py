"""Class folders and zips of them, as people download them."""

import io
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image

from ownmark import progress
from ownmark.datasets.samples import Samples, held_out_mask, spread_evenly
from ownmark.errors import DataError, cause
from ownmark.media import forms, images
from ownmark.media.files import is_clutter

MAX_FILES = 2_000_000
MAX_FILE_BYTES = 1 << 30
MAX_DEPTH = 32

_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class Sample:
    name: str
    open: Opener
    label: int

    def picture(self) -> Image.Image:
        try:
            with self.open() as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except Exception as error:  # zipfile has a different error for each kind of damage
            raise DataError(f"{self.name} cannot be read: {cause(error)}.") from error
        if len(content) > MAX_FILE_BYTES:
            raise DataError(f"{self.name} is past the limit of {MAX_FILE_BYTES >> 20} MiB a file.")
        return images.decode(content, self.name)


@dataclass(frozen=True)
class ClassFolder:
    """A labelled set of pictures, listed but not yet decoded."""

    classes: tuple[str, ...]
    train: Sequence[Sample]
    test: Sequence[Sample]

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "ClassFolder":
        root = Path(location).expanduser()
        files = _list_images(root)
        train, test = _find_split(list(files))
        classes = tuple(sorted(set(train.values())))
        if len(classes) < 2:
            found = f"only the class {classes[0]!r}" if classes else "no class folders"
            raise DataError(
                f"{root} has {found}. A classifier needs two or more: "
                "CLASS/*.png, or train/CLASS/*.png and test/CLASS/*.png."
            )
        if strangers := sorted(set(test.values()) - set(classes)):
            raise DataError(
                f"{root} has test images of {strangers}, but trains only on {list(classes)}. "
                "Give the class folders the same names."
            )

        def listed(part: dict[PurePosixPath, str]) -> list[Sample]:
            return [Sample(str(root / p), files[p], classes.index(c)) for p, c in part.items()]

        if test:
            return cls(classes, listed(train), listed(test))
        everything = listed(train)
        held = held_out_mask(np.array([sample.label for sample in everything]))
        return cls(
            classes,
            [sample for sample, out in zip(everything, held, strict=True) if not out],
            [sample for sample, out in zip(everything, held, strict=True) if out],
        )

    def preview(self, count: int = 96) -> tuple[list[Image.Image], list[int]]:
        """Some training pictures of each class, at their own size up to 512 pixels."""
        chosen = pick(self.train, count)
        pictures = []
        for sample in chosen:
            pictures.append(sample.picture())
            pictures[-1].thumbnail((512, 512))
        return pictures, [sample.label for sample in chosen]


def pick(samples: Sequence[Sample], count: int) -> list[Sample]:
    """At most `count` samples, shared evenly among the classes."""
    return [samples[i] for i in spread_evenly(np.array([s.label for s in samples]), count)]


def load(samples: Sequence[Sample], size: tuple[int, int, int]) -> Samples:
    """Decode samples to one (height, width, channels)."""
    pixels = np.empty((len(samples), *size), np.uint8)

    def read(start: int) -> None:
        for index, sample in enumerate(samples[start : start + 32], start):
            pixels[index] = images.fit(sample.picture(), *size)

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        jobs = [pool.submit(read, start) for start in range(0, len(samples), 32)]
        for job in progress.track(jobs, "Reading images"):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return Samples(pixels, np.array([sample.label for sample in samples], np.int64))


def channels_of(pictures: Sequence[Image.Image]) -> int:
    """Three if the set is in colour. Grey scans are often saved as RGB, a few with a tint."""
    coloured = [np.ptp(images.fit(each, 32, 32, 3), axis=-1).mean() > 2 for each in pictures]
    return 3 if np.mean(coloured) > 0.1 else 1


def _list_images(root: Path) -> dict[PurePosixPath, Opener]:
    if not root.exists():
        raise DataError(f"{root} does not exist. Give a folder of class folders, or a zip of one.")
    found = {}
    for seen, (path, opener) in enumerate(_walk(root) if root.is_dir() else _members(root)):
        if seen >= MAX_FILES:
            raise DataError(f"{root} is past the limit of {MAX_FILES:,} files.")
        if not any(map(is_clutter, path.parts)) and _is_image(path, opener):
            found[path] = opener
    if not found:
        raise DataError(f"{root} holds no PNG, JPEG or DICOM images.")
    # Some public sets keep segmentation masks in CLASS/masks, beside CLASS/images.
    with_images = {path.parent.parent for path in found if path.parent.name.lower() == "images"}
    return {
        path: found[path]
        for path in sorted(found)
        if not (path.parent.name.lower() == "masks" and path.parent.parent in with_images)
    }


def _walk(root: Path) -> Iterator[tuple[PurePosixPath, Opener]]:
    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        inside = PurePosixPath(Path(folder).relative_to(root).as_posix())
        if len(inside.parts) > MAX_DEPTH:
            raise DataError(f"{root} nests past {MAX_DEPTH} folders. Does a link loop back?")
        folders[:] = [name for name in folders if not is_clutter(name)]
        for name in names:
            yield inside / name, partial(io.FileIO, Path(folder, name))


def _members(path: Path) -> Iterator[tuple[PurePosixPath, Opener]]:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is neither a folder nor a whole zip: {cause(error)}.") from error
    for member in archive.infolist():
        if not member.is_dir():
            yield PurePosixPath(member.filename.replace("\\", "/")), partial(archive.open, member)


def _is_image(path: PurePosixPath, opener: Opener) -> bool:
    if path.suffix.lower() in images.SUFFIXES:
        return True
    if path.suffix[1:].isalpha() and path.suffix.lower() != ".ima":
        return False
    with opener() as file:  # scanners name DICOM files IM0001, or by their dotted UID
        return forms.form_of(file.read(forms.HEAD_BYTES)) == "DICOM"


def _find_split(
    paths: list[PurePosixPath],
) -> tuple[dict[PurePosixPath, str], dict[PurePosixPath, str]]:
    """The class of each training and each held-out path. Beside a split, nothing else counts."""
    depth = 0
    while True:
        folders = Counter(path.parts[depth] for path in paths if len(path.parts) > depth + 1)
        named = {folder.lower(): folder for folder in folders}
        train = next((named[name] for name in _TRAIN if name in named), None)
        # A class may be called "train" too. A split has class folders inside it.
        if train and len(set(_classes(paths, depth + 1, train).values())) > 1:
            held_out = (_classes(paths, depth + 1, named[n]) for n in _HELD_OUT if n in named)
            return _classes(paths, depth + 1, train), next(filter(None, held_out), {})
        if train and any(name in named for name in _HELD_OUT):
            return _classes(paths, depth + 1, train), {}
        if len(folders) != 1 or not any(len(path.parts) > depth + 2 for path in paths):
            return _classes(paths, depth), {}
        depth += 1  # a download's wrapper folder


def _classes(
    paths: list[PurePosixPath], depth: int, under: str | None = None
) -> dict[PurePosixPath, str]:
    return {
        path: path.parts[depth]
        for path in paths
        if len(path.parts) > depth + 1 and under in (None, path.parts[depth - 1])
    }

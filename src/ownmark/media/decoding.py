"""Decode a stranger's picture in a child process that has limits of time and memory.

A header's width and height do not bound a decoder: tiles, channels, scans and nested streams can
each claim more.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ownmark.errors import DataError
from ownmark.media.brightness import Grey, Picture, Plane, Size, Window
from ownmark.media.limited import calls
from ownmark.media.limited.process import Limits

if TYPE_CHECKING:
    from ownmark.media.scenes.reading import Scene

MEMORY, MEMORY_PER_BYTE, MAX_MEMORY = 3 << 30, 16, 16 << 30
SECONDS, SECONDS_PER_MIB = 45, 4
STEPS_IN_ALL = 20
"""All the steps together may take this many times as long as one."""


def limits_for(path: Path) -> Limits:
    size = path.stat().st_size
    seconds = SECONDS + SECONDS_PER_MIB * (size >> 20)
    memory = min(MEMORY + MEMORY_PER_BYTE * size, MAX_MEMORY)
    return Limits(memory, seconds, seconds * STEPS_IN_ALL, DataError)


@contextmanager
def limited(
    opener: Callable[[Path, str], AbstractContextManager[Picture]], path: Path, name: str
) -> Iterator[Picture]:
    """A photo's brightness comes here whole. A scene stays in the child, and is read by windows."""
    with calls.holding(name, limits_for(path), opener, path.absolute(), name) as session:
        found = session.call(_whole_or_size)
        if not isinstance(found, Grey):
            yield _HeldPicture(session, found)
            return
    yield found


@dataclass(frozen=True)
class _HeldPicture:
    session: calls.Session
    size: Size
    band: int | None = None

    @property
    def band_pictures(self) -> list[Picture]:
        count = self.session.call(_count_bands) if self.band is None else 0
        return [replace(self, band=number) for number in range(count)]

    def brightness(self, window: Window, size: Size) -> Plane:
        return self.session.call(_brightness, self.band, window, size)


def _whole_or_size(picture: Picture) -> Grey | Size:
    return picture if isinstance(picture, Grey) else picture.size


def _count_bands(scene: "Scene") -> int:
    return len(scene.band_pictures)


def _brightness(scene: "Scene", band: int | None, window: Window, size: Size) -> Plane:
    return (scene if band is None else scene.band_pictures[band]).brightness(window, size)

"""Decode a stranger's picture in a child process that has limits of time and memory.

A header's width and height do not bound a decoder: tiles, channels, scans and nested streams can
each claim more.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ownmark.errors import DataError
from ownmark.media.brightness import Grey, Picture, Plane, Size, Window
from ownmark.media.limited import calls
from ownmark.media.limited.process import Limits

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

    def brightness(self, window: Window, size: Size) -> Plane:
        return self.session.call(_brightness, window, size)


def _whole_or_size(picture: Picture) -> Grey | Size:
    return picture if isinstance(picture, Grey) else picture.size


def _brightness(picture: Picture, window: Window, size: Size) -> Plane:
    return picture.brightness(window, size)

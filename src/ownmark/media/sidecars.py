"""The files that lie beside a raster and describe it. An overview is none: it shows pixels."""

from collections.abc import Callable
from pathlib import PurePosixPath

from ownmark.media.forms import FORM_OF_SUFFIX

_GEOGRAPHIC = (".tfw", ".tifw", ".wld", ".aux.xml", ".rpb", "_rpc.txt")
_ENDINGS = (*_GEOGRAPHIC, ".prj", ".xml", ".imd", ".msk")


def of(name: str, exists: Callable[[str], bool]) -> list[str]:
    """Tried one by one, since listing an archive's folder for each of its scenes is quadratic."""
    suffix = PurePosixPath(name).suffix
    if FORM_OF_SUFFIX.get(suffix.lower(), "TIFF") not in ("TIFF", "JPEG 2000"):
        return []
    found: dict[str, str] = {}
    for base in (name, name.removesuffix(suffix)):
        for ending in _ENDINGS:
            for each in filter(exists, (base + ending, base + ending.upper())):
                found.setdefault(each.casefold(), each)  # some disks ignore case
    return list(found.values())


def places_it(sidecar: str) -> bool:
    return sidecar.lower().endswith(_GEOGRAPHIC)


def renamed(sidecar: str, source: str, output: str) -> str:
    """Where it goes beside a copy. The first two are bare names."""
    if sidecar.startswith(source):
        return output + sidecar.removeprefix(source)
    ending = sidecar.removeprefix(PurePosixPath(source).stem)
    return output.removesuffix(PurePosixPath(output).suffix) + ending

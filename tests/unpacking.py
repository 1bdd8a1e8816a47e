"""Unpack a copy as far as a curious recipient could, without Ownmark's own code."""

import base64
import io
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import pikepdf


def unpacked(path, password=""):
    """Every file, member, stream and encoded text in it, joined."""
    path = Path(path)
    files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return b"\n".join(part for file in files for part in _layers(file.read_bytes(), password))


def _layers(content, password, depth=0):
    yield content
    for inner in _inside(content, password) if depth < 4 else ():
        yield from _layers(inner, password, depth + 1)


def _inside(content, password):
    if content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from map(archive.read, archive.namelist())
    elif content.startswith(b"%PDF-"):
        with pikepdf.open(io.BytesIO(content), password=password) as pdf:
            for each in pdf.objects:
                if isinstance(each, pikepdf.Stream):
                    yield each.read_raw_bytes()
                elif isinstance(each, pikepdf.Object):
                    yield each.unparse(resolved=True)
    else:
        for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08", content):
            with suppress(zlib.error):
                yield zlib.decompressobj(47).decompress(memoryview(content)[start.start() :])
        for run in re.findall(rb"[A-Za-z0-9+/]{60,}", re.sub(rb"&#xA;|\\n|\r?\n", b"", content)):
            yield base64.b64decode(run[: len(run) - (len(run) % 4 == 1)] + b"==")
            with suppress(ValueError):
                yield bytes.fromhex(run.decode())

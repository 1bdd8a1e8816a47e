"""Remove the paths and source lines of the owner's code, which exporters record for debugging."""

import json
import pickle
import pickletools
import re
import shutil
import zipfile
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

_TRACES = ("stack_trace", "from_node")
_USUAL_ROOTS = {"home", "Users", "Volumes", "content", "data", "dbfs", "kaggle", "mnt", "scratch"}
_ABSOLUTE = re.compile(r"(?:^|(?<=[\s=,'\"(])|(?<=://))/([\w.-]{1,64})/")
_HOME_OR_WINDOWS = re.compile(r"(?:^|[\s=,'\"(])(?:~/|[A-Za-z]:\\\w|[A-Z]:/\w|\\\\[\w.-]+\\\w)")


def is_path(part: Any) -> bool:
    """Whether it is or quotes an absolute path. A label such as /m/01g317 starts at no folder."""
    if not isinstance(part, str | PurePath) or not "".join(str(part).split()).isprintable():
        return False
    roots = _ABSOLUTE.findall(text := str(part))
    rooted = any(each in _USUAL_ROOTS or Path("/", each).is_dir() for each in roots)
    absolute = isinstance(part, PurePath) and part.is_absolute()
    return rooted or absolute or bool(_HOME_OR_WINDOWS.search(text))


def is_code_file(part: Any) -> bool:
    """Every function names one, and `strip_archive` takes its folder off."""
    return isinstance(part, str) and part.startswith("/") and part.endswith(".py")


def strip_archive(path: Path) -> None:
    """Rewrite a file of torch's: an exported program, TorchScript or a pickled module."""
    stripped = path.with_name(f"{path.name}.stripped")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(stripped, "w") as copy:
        for name in source.namelist():
            member = PurePath(name)
            if member.match("models/*.json"):
                graph = json.loads(source.read(name), object_hook=_without_traces)
                copy.writestr(zipfile.ZipInfo(name), json.dumps(graph))
            elif member.name == "data.pkl":
                copy.writestr(zipfile.ZipInfo(name), _with_bare_names(source.read(name)))
            elif member.suffix != ".debug_pkl":
                with source.open(name) as old, copy.open(source.getinfo(name), "w") as new:
                    shutil.copyfileobj(old, new)
    stripped.replace(path)


def without_folder(code: CodeType) -> CodeType:
    """The same code, which names its file but not where that lies."""
    inner = (without_folder(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=PurePath(code.co_filename).name, co_consts=tuple(inner))


def _without_traces(part: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in part.items() if key not in _TRACES}


def _with_bare_names(pickled: bytes) -> bytes:
    """A class that is pickled by value names its file, and its code may quote other paths.

    torch's protocol, 2, has no frames.
    """
    parts, done = [], 0
    for opcode, text, start in pickletools.genops(pickled):
        if opcode.name == "BINUNICODE" and (is_code_file(text) or is_path(text)):
            assert isinstance(text, str) and start is not None
            name = PurePath(text).name.encode() if is_code_file(text) else b""
            parts += [pickled[done:start], pickle.BINUNICODE, len(name).to_bytes(4, "little"), name]
            done = start + 5 + len(text.encode())
    return b"".join([*parts, pickled[done:]])

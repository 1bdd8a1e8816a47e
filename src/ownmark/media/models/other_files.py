"""Find the model files in a folder that loading the folder's own model does not read."""

import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_OTHER_SUFFIXES = (".ort", ".tflite", ".hdf5", ".gguf", ".msgpack")
_MODEL_START = re.compile(
    rb"\x08[\x03-\x14][\x12\x1a\x3a]"  # ONNX
    rb"|\x80[\x02-\x05](\x8a\x0al|\x95.{4}\0{4})"  # a pickle
    rb"|\x89HDF"
    rb'|.{4}\0{4}\{"',  # safetensors
    re.DOTALL,
)
_TRAINER_STATE = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.\w+")
_NOT_LOADED = ("code", "extra_files")


def other_model_files(
    folder: Path, own: Iterable[Path], suffixes: tuple[str, ...]
) -> tuple[str, ...]:
    """`own` are the files and folders that are loaded. A file is known by suffix or by content."""
    loaded = set(own)
    return tuple(
        str(path.relative_to(folder))
        for path in sorted(folder.rglob("*"))
        if loaded.isdisjoint([path, *path.parents])
        and ".git" not in path.relative_to(folder).parts
        and path.is_file()
        and _holds_model(path, (*suffixes, *_OTHER_SUFFIXES))
    )


def files_of_hub_model(folder: Path) -> list[Path]:
    """Return the weights that Transformers prefers, and what a trainer saves beside them."""
    formats = (
        ("model.safetensors",),
        ("model-*-of-*.safetensors",),
        ("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
    )
    found = ([path for each in names for path in folder.glob(each)] for names in formats)
    state = [path for path in folder.iterdir() if _TRAINER_STATE.fullmatch(path.name)]
    return [*next(filter(None, found), []), *state]


def files_of_flavor(folder: Path, flavor: Mapping[str, Any]) -> list[Path]:
    """Return what an MLflow flavor names: its model, and a Python model's artifacts."""
    own = [folder / each["path"] for each in (flavor.get("artifacts") or {}).values()]
    for key, value in flavor.items():
        if isinstance(value, str) and key not in _NOT_LOADED:
            own.append(folder / value)
    if "pytorch_version" in flavor and (data := folder / "data") in own:
        own = [each for each in own if each != data] + list(data.glob("model.*"))
    return [each for each in own if folder in each.parents]


def _holds_model(path: Path, suffixes: tuple[str, ...]) -> bool:
    if path.name.lower().endswith(suffixes):
        return True
    with path.open("rb") as file:
        head = file.read(16)
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(each.lower().endswith(suffixes) for each in archive.namelist())
    return bool(_MODEL_START.match(head))

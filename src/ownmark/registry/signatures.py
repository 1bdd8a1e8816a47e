"""Tell from the inputs that a model version declares whether it could be a marked model."""

import json
import re
from collections.abc import Collection, Sequence
from math import prod
from pathlib import Path
from typing import Any

import yaml

from ownmark.errors import ModelError
from ownmark.media.inputs import TableSpec
from ownmark.media.models.files import MANIFEST, ModelFile
from ownmark.registry.ledger import Ledger
from ownmark.schemes import schemes_of

_SCALARS = ("integer", "long", "float", "double", "boolean", "string", "datetime")
_NUMERIC_TENSOR = re.compile(r"u?int\d+|float\d+|bool")
_PICTURE_COLUMN = re.compile(r"image|img|photo|picture|b(ase)?64|jpe?g|png", re.IGNORECASE)
_LEAST_PIXELS = 64
_MOST_EXTRA_COLUMNS = 2  # such as an id and a date, beside what a model reads
_MAX_MANIFEST_BYTES = 1 << 20


def might_fit(path: Path, ledger: Ledger, tables: Collection[TableSpec] | None = None) -> bool:
    """False only where its signature rules out images, and the tables of marked models.

    The columns of the marked `tables` are sealed. Without them, any wider table might hold one.
    """
    issues = (issue for each in schemes_of("model") for issue in ledger.listed(scheme=each))
    widths = {issue.quality.get("columns") for issue in issues}
    try:
        with (path / MANIFEST).open("rb") as file:
            inputs = json.loads(
                yaml.safe_load(file.read(_MAX_MANIFEST_BYTES))["signature"]["inputs"]
            )
        if all(each["type"] in _SCALARS for each in inputs):
            width, names = len(inputs), [str(each["name"]) for each in inputs if "name" in each]
            fits = not 0 < width < _LEAST_PIXELS or (None in widths and _takes_encoded(inputs))
        else:
            tensors = [each["tensor-spec"] for each in inputs]
            width = sum(prod(each["shape"][1:]) for each in tensors)
            names = [str(each.get("name")) for each in inputs] if width == len(inputs) else []
            fits = any(map(_could_hold_image, tensors))
        if tables is None:
            fits = fits or any(each and each < width for each in widths)
        else:
            fits = fits or any(_could_hold_table(width, names, each) for each in tables)
        # A signature says nothing of the other models in its folder.
        return fits or width in widths or bool(ModelFile.inspect(path, path.name).unread)
    except (
        OSError,
        yaml.YAMLError,
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
        ModelError,
    ):
        return True


def _takes_encoded(columns: Sequence[dict[str, Any]]) -> bool:
    """Tell whether a text column could be a picture, as base64 or an address, and no category."""
    texts = [str(each.get("name")) for each in columns if each["type"] == "string"]
    alone = bool(texts) and len(columns) <= _MOST_EXTRA_COLUMNS
    return alone or any(map(_PICTURE_COLUMN.search, texts))


def _could_hold_image(tensor: dict[str, Any]) -> bool:
    sizes = tensor["shape"][1:]
    numeric = _NUMERIC_TENSOR.fullmatch(tensor["dtype"])
    return not numeric or min(sizes, default=1) < 0 or prod(sizes) >= _LEAST_PIXELS


def _could_hold_table(width: int, names: Sequence[str], table: TableSpec) -> bool:
    marked = {name.casefold() for name, _ in table.columns}
    if names and table.layout == "frame":
        return 2 * len(marked.intersection(map(str.casefold, names))) > len(marked)
    return 0 <= width - len(marked) <= _MOST_EXTRA_COLUMNS

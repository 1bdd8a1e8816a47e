"""Where each copy goes. All of it is checked before any work starts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ownmark.errors import OutputError, UsageError
from ownmark.media.models.files import SUFFIXES as MODEL_SUFFIXES
from ownmark.registry.models import PREFIX, registered_name

_MAX_FILE_NAME_BYTES = 255


def plan(
    template: str,
    recipients: Sequence[str],
    fields: dict[str, str],
    source: str,
    endings: Sequence[str],
    *,
    force: bool,
) -> dict[str, str]:
    """Each recipient's output: a path with one of these endings, or models:/NAME if listed."""
    outputs: dict[str, str] = {}
    taken: dict[str, str] = {}
    for recipient in recipients:
        output = _fill(template, {"to": recipient, **fields})
        if template.startswith(PREFIX) and PREFIX in endings:
            if source.startswith(PREFIX) and registered_name(output) == re.split("[/@]", source)[1]:
                raise OutputError(f"{output} is the source. Give the copies another name.")
            registered_name(output)
        else:
            output = os.path.expanduser(output)  # noqa: PTH111 (the path stays as it was typed)
            suffix = Path(output).suffix.lower()
            folder = "" in endings and suffix not in MODEL_SUFFIXES
            if not (folder or suffix in endings) or output.startswith(PREFIX):
                suffixes = ", ".join(each for each in endings if each not in ("", PREFIX))
                raise UsageError(
                    f"{output} names no format for this copy. End --out in {suffixes}"
                    + (f", or write {PREFIX}NAME to register it." if PREFIX in endings else ".")
                )
            check_free(Path(output), Path(source).expanduser(), force)
        # Folded, because some disks take names that differ only in case for one file.
        if (other := taken.setdefault(output.casefold(), recipient)) != recipient:
            raise OutputError(
                f"{other} and {recipient} would share the output {output}. "
                "Put {to} in --out, and give recipients names that differ by more than case."
            )
        outputs[recipient] = output
    return outputs


def _fill(template: str, values: dict[str, str]) -> str:
    def value(field: re.Match[str]) -> str:
        if field[1] not in values:
            raise UsageError(f"--out knows {{to}}, {{name}} and {{file}}, but not {field[0]}.")
        text = values[field[1]]
        if set(text) & set("/\\") or not text.strip(".") or text.startswith("~"):
            raise UsageError(f"{text!r} cannot be part of an output's name: it looks like a path.")
        return text

    return re.sub(r"\{(\w*)\}", value, template)


def check_free(path: Path, source: Path, force: bool) -> None:
    if any(len(os.fsencode(part)) > _MAX_FILE_NAME_BYTES for part in path.parts):
        raise OutputError(f"{path} cannot be written: its name is too long.")
    if path.resolve() == source.resolve():
        raise OutputError(f"{path} is the source, which every later copy is made from.")
    if path.is_dir():
        raise OutputError(f"{path} cannot be written: it is a folder that already exists.")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} already exists. Use --force to replace it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise OutputError(f"{path} cannot be written: {folder} is not a writable folder.")

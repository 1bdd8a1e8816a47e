"""Where each copy goes. All of it is checked before any training starts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ownmark.errors import OutputError, UsageError
from ownmark.media.model_files import WRITTEN_SUFFIXES
from ownmark.registry.models import PREFIX, registered_name

DEFAULT_TEMPLATE = PREFIX + "{name}-{to}"
_MAX_FILE_NAME_BYTES = 255


def plan(
    template: str, recipients: Sequence[str], name: str, source: str, *, force: bool
) -> dict[str, str]:
    """Each recipient's output: a path, or models:/NAME."""
    outputs: dict[str, str] = {}
    taken: dict[str, str] = {}
    for recipient in recipients:
        output = _fill(template, {"to": recipient, "name": name, "file": Path(source).name})
        if template.startswith(PREFIX):
            if source.startswith(PREFIX) and registered_name(output) == re.split("[/@]", source)[1]:
                raise OutputError(f"{output} is the source. Give the copies another name.")
            registered_name(output)
        else:
            output = os.path.expanduser(output)  # noqa: PTH111 (the path stays as it was typed)
            _check_file(Path(output), Path(source), force)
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


def _check_file(path: Path, source: Path, force: bool) -> None:
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise UsageError(
            f"{path} names no format. End --out in {', '.join(WRITTEN_SUFFIXES)}, "
            f"or write {PREFIX}NAME to register the copy."
        )
    if any(len(os.fsencode(part)) > _MAX_FILE_NAME_BYTES for part in path.parts):
        raise OutputError(f"{path} cannot be written: its name is too long.")
    if path.resolve() == source.resolve():
        raise OutputError(f"{path} is the source, which every later copy is made from.")
    if path.is_dir():
        raise OutputError(f"{path} cannot be written: it is a folder.")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} already exists. Use --force to replace it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise OutputError(f"{path} cannot be written: {folder} is not a writable folder.")

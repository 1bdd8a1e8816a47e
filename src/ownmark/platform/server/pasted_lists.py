"""Recipients that were pasted as text, read as a file of recipients is."""

import re
from contextlib import chdir
from pathlib import Path

from ownmark import progress
from ownmark.errors import UsageError
from ownmark.media.files import scratch_folder
from ownmark.platform import recipients

_FILE = "the pasted list"  # The reader's messages call a list by its path.
_MOST_SHOWN = 5


def names_in(text: str) -> list[str]:
    """Every line that gives no recipient, such as a heading, is named in a note."""
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) == 1 and not set(lines[0]) & set(",;\t"):  # A lone name is never a heading.
        return [recipients.one_recipient(lines[0])]
    with scratch_folder() as scratch, chdir(scratch):
        Path(_FILE).write_bytes("\n".join(lines).encode(errors="replace"))
        try:
            names = recipients.resolve(f"@{_FILE}")
        except UsageError as error:
            raise UsageError(_without_options(str(error))) from error
    known = set(names)
    tidied = (" ".join(line.split()) for line in lines)
    if left := [e for e in tidied if e not in known and not any(name in e for name in names)]:
        more = f", and {len(left) - _MOST_SHOWN:,} more" * (len(left) > _MOST_SHOWN)
        progress.note(f"Not taken as recipients: {', '.join(left[:_MOST_SHOWN])}{more}.")
    return names


def _without_options(message: str) -> str:
    """Advice about the command's options cannot be followed here."""
    sentences = re.split(r"(?<=\.) ", message[:1].upper() + message[1:])
    return " ".join(
        "Give only the names, one a line." if re.search(r" --\w", each) else each
        for each in sentences
    )

"""Standard output and error that outlast their reader, as in `ownmark verify found/ | head -1`."""

import io
import os
import sys
from typing import Any


class _Descriptor(io.FileIO):
    """After a write has failed, all output is discarded. A closed pipe is not an error."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        super().__init__(stream.fileno(), "w", closefd=False)
        self._owner = stream  # which closes the descriptor when it is freed

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            with io.FileIO(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise
            return super().write(content)


def survive_closed_pipes() -> None:
    """Left alone, Typer and Rich end the job with status 1, which means "tested, and no match"."""
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.flush()
            buffer = io.BufferedWriter(_Descriptor(stream))
            own = io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, own)

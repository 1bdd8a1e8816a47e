"""Child processes that end when the server does, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any

_PARENT = "OWNMARK_PARENT_PIPE"


def start(*arguments: str, environment: dict[str, str], **pipes: Any) -> "Child":
    """Python, in a process group of its own, holding a pipe that closes with this process."""
    watched, held = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        env=environment | {_PARENT: str(watched)},
        pass_fds=[watched],
        start_new_session=True,
        **pipes,
    )
    os.close(watched)
    return Child(process, held)


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]", held: int) -> None:
        self.process = process
        self._held = os.fdopen(held, "wb")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._held.close()


def follow_parent() -> None:
    """In a child. All that a child writes is atomic, so it may be killed at any moment."""

    def watch(pipe: int) -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    if pipe := os.environ.pop(_PARENT, None):
        threading.Thread(target=watch, args=(int(pipe),), daemon=True).start()

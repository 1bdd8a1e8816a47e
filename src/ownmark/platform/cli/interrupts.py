"""Ctrl-C always ends a command.

Python raises KeyboardInterrupt only between the main thread's own instructions, and waits for every
thread before it exits. One long call into a library would put off either.
"""

import os
import signal
import threading
import time

GRACE_SECONDS = 10
"""For the command to save its results and remove its scratch files."""

_INTERRUPTED = 128 + signal.SIGINT
_SHOW_CURSOR = b"\x1b[?25h\n"  # which a progress bar hides


def end_soon_after_ctrl_c() -> None:
    """All that a command writes is atomic, so it may be ended at any moment."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)

    def watch() -> None:
        while signal.SIGINT not in os.read(signals, 64):
            pass
        time.sleep(GRACE_SECONDS)
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
        os._exit(_INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()

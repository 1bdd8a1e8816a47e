"""When a command sweeps its garbage.

Importing MLflow makes a million lasting objects. Sweeping them, then and at exit, takes longer than
a verification.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_STEPS = 200


@contextmanager
def put_off() -> Iterator[None]:
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.freeze()


def expect(steps: int) -> None:
    """A long job cannot put it off, but can leave out all that is there so far."""
    if steps > _MANY_STEPS:
        gc.freeze()
        gc.set_threshold(5000)

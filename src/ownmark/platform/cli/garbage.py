"""When a command sweeps its garbage.

Importing MLflow makes a million lasting objects. Sweeping them, then and at exit, takes longer than
a verification.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_STEPS = 100
_SELDOM, _OFTEN = 200_000, 5000  # new objects between sweeps


@contextmanager
def put_off() -> Iterator[None]:
    gc.set_threshold(_SELDOM)
    try:
        yield
    finally:
        gc.freeze()


def expect(steps: int) -> None:
    """A long job cannot put it off. What was there at its start is left out, and nothing later."""
    if steps > _MANY_STEPS and gc.get_threshold()[0] == _SELDOM:
        gc.freeze()
        gc.set_threshold(_OFTEN)

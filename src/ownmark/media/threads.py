"""How many threads a library that ignores OMP_NUM_THREADS should use."""

import os


def allowed() -> int | None:
    """None for one a core. A batch's workers each have one, or they would crowd each other."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdecimal() else None

"""Marking jobs, from the source to the recorded copies."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ownmark.platform.crews import Crew

if TYPE_CHECKING:
    from ownmark.platform.marking.batch import Batch

DEFAULT_TEMPLATE = "marked/{to}/{file}"


@dataclass(frozen=True)
class Order:
    """What is asked for, whatever the kind of source."""

    recipients: Sequence[str]
    name: str | None
    out: str | os.PathLike[str] | None
    scheme: str
    force: bool
    tsa: str | None = None
    from_copy: bool = False  # whether a source may hold the mark of an earlier copy
    crew: Crew = field(default_factory=Crew)
    batch: "Batch | None" = None

"""Verify a model."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ownmark.errors import DataError, UsageError
from ownmark.media.images import Pixels
from ownmark.platform.home import Home
from ownmark.platform.reports.models import render
from ownmark.platform.verifying import Inquiry, logged, require_copies
from ownmark.schemes.trigger.patterns import Header
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.models import examine
from ownmark.verifiers.targets import load_targets

if TYPE_CHECKING:
    from ownmark.datasets.matching import Data

MAX_SCANS = 300


@dataclass(frozen=True)
class ModelOptions:
    data: "Data | None"
    trust: bool
    factory: str | None
    batch_size: int
    early_stop: bool

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise UsageError(f"The batch size is 1 or more, not {self.batch_size}.")

    def scans(self, header: Header) -> Pixels | None:
        """Held-out images of the user's, for the 'WM' stamp."""
        if self.data is None:
            return None
        from ownmark.datasets import folders, matching

        if isinstance(self.data, str | os.PathLike):
            folder = folders.ClassFolder.open(self.data)
            chosen = folders.pick(folder.test or folder.train, MAX_SCANS)
            return folders.load(chosen, header.spec.size).pixels
        inputs, _ = matching.read_arrays(self.data)
        if inputs.shape[1:] != header.spec.shape:
            raise DataError(f"data has shape {inputs.shape}, and the model takes {header.spec}.")
        return np.asarray(np.rint(header.spec.decode(inputs[:MAX_SCANS]).clip(0, 255)), np.uint8)


def verify_model(home: Home, thing: Any, inquiry: Inquiry, options: ModelOptions) -> Finding:
    ledger = home.ledger()
    require_copies(home, ledger, "model", inquiry.name)
    targets = load_targets(home.key(), ledger, inquiry.name)
    with suspects.opened(
        thing, home.store, ledger, trust=options.trust, factory=options.factory
    ) as suspect:
        examination = examine(
            suspect.classifier,
            targets,
            alpha=inquiry.alpha,
            batch_size=options.batch_size,
            early_stop=options.early_stop,
            named=inquiry.name is not None,
            wm=inquiry.scheme == "wm-class",
            scans=options.scans,
        )
    finding = replace(examination.finding, sha256=suspect.sha256)
    return logged(home, finding, lambda finding: render(finding, ledger, examination))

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
from ownmark.registry.ledger import Ledger
from ownmark.schemes.trigger.patterns import Header
from ownmark.verifiers import suspects
from ownmark.verifiers.findings import Finding
from ownmark.verifiers.models import Examination, examine
from ownmark.verifiers.suspects import Loading, Suspect
from ownmark.verifiers.targets import load_targets

if TYPE_CHECKING:
    from ownmark.datasets.matching import Data

MAX_SCANS = 300


@dataclass(frozen=True)
class ModelOptions:
    data: "Data | None"
    loading: Loading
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
    with suspects.opened(thing, home.store, ledger, options.loading) as suspect:
        return question(home, ledger, suspect, inquiry, options)


def question(
    home: Home, ledger: Ledger, suspect: Suspect, inquiry: Inquiry, options: ModelOptions
) -> Finding:
    examination = examine(
        suspect.classifier,
        load_targets(home.key(), ledger, inquiry.name),
        alpha=inquiry.alpha,
        batch_size=options.batch_size,
        early_stop=options.early_stop,
        named=inquiry.name is not None,
        wm=inquiry.scheme == "wm-class",
        scans=options.scans,
    )
    return reported(home, ledger, examination, suspect.sha256)


def reported(home: Home, ledger: Ledger, examination: Examination, digest: str | None) -> Finding:
    finding, case = (
        replace(examination.finding, sha256=digest),
        {"transcripts": examination.transcripts},
    )
    return logged(home, ledger, finding, lambda each: render(each, ledger, examination), case)

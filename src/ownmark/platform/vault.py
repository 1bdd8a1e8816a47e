"""The Python interface. The command line is a thin layer over it."""

import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ownmark.errors import require
from ownmark.platform import crews, recipients
from ownmark.platform.copies import Copy, Failure, IncompleteError
from ownmark.platform.home import Home
from ownmark.platform.kinds import fetched, kind_of, needs_fetching, refuse_for
from ownmark.platform.marking import Order
from ownmark.schemes import check_scheme, scheme_for, schemes_of
from ownmark.significance import DEFAULT_ALPHA, check_alpha

if TYPE_CHECKING:
    from ownmark.datasets.stated import Data
    from ownmark.platform.doctor import Check
    from ownmark.platform.marking.in_training import Lesson
    from ownmark.platform.training import Trained
    from ownmark.platform.tuning import Tuning
    from ownmark.registry.gate import Decision
    from ownmark.verifiers.findings import Finding


class Vault:
    """An owner's key, and the ledger of all that was marked with it."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        tracking_uri: str | None = None,
        run_id: str | None = None,
    ) -> Self:
        """The vault at `path`, else at OWNMARK_HOME, else in the user's data folder.

        `tracking_uri` defaults to MLFLOW_TRACKING_URI, else to a store inside the vault. Given
        `run_id`, the first job logs into that run and later ones under it. Opening makes nothing.
        """
        return cls(Home(path, tracking_uri, run_id))

    @property
    def path(self) -> Path:
        return self._home.path

    @property
    def tracking_uri(self) -> str:
        """Where MLflow is, without any password."""
        return self._home.store.label

    def train(
        self,
        task: str = "cxr",
        *,
        data: str | os.PathLike[str],
        out: str | None = None,
        arch: str = "resnet18",
        epochs: int | None = None,
        size: int | None = None,
        lr: float | None = None,
        seed: int = 0,
        weights: str | os.PathLike[str] | None = None,
    ) -> "Trained":
        """Train a classifier on a class folder, and register it as `out` (models:/TASK)."""
        require("torch", "Training")
        from ownmark.platform.training import train

        out = out or f"models:/{task}"
        return train(self._home, data, out, arch, epochs, size, lr, seed, weights)

    def mark(
        self, source: Any, to: str | Iterable[str] | None = None, **options: Any
    ) -> list[Copy]:
        """Make one copy a recipient, with the options of `mark_each`.

        If any is refused the others are still made, and `IncompleteError` holds both kinds.
        """
        results = list(self.mark_each(source, to, **options))
        copies = [result for result in results if isinstance(result, Copy)]
        if failures := [result for result in results if isinstance(result, Failure)]:
            raise IncompleteError(failures, copies)
        return copies

    def mark_each(
        self,
        source: Any,
        to: str | Iterable[str] | None = None,
        *,
        data: "Data | None" = None,
        target: str | None = None,
        name: str | None = None,
        out: str | os.PathLike[str] | None = None,
        scheme: str | None = None,
        force: bool = False,
        from_copy: bool = False,
        max_drop: float = 2.0,
        lr: float | None = None,
        factory: str | None = None,
        layout: str | None = None,
        size: int | str | None = None,
        channels: int | None = None,
        scale: str | None = None,
        bands: str | Sequence[int] | None = None,
        max_change: float | None = None,
        message: str | None = None,
        password: str | None = None,
        font: str | os.PathLike[str] | None = None,
        tsa: str | None = None,
        column: str | int | None = None,
        jobs: int | None = None,
        ray: str | None = None,
        csv: str | os.PathLike[str] | None = None,
    ) -> Iterator[Copy | Failure]:
        """Yield each recipient's copy, or why there is none, as it is finished.

        `source` is an image, a PDF or a text; a model, live, as a file or at an MLflow URI; or a
        batch: a folder, a glob, a zip or a list. It is never changed. `out` is a path, an s3://
        URL or models:/NAME, and may hold {to}, {name}, {file} and {stem}.
        """
        check_scheme(scheme)
        from ownmark.platform.marking.request import Request

        tsa = tsa or os.environ.get("OWNMARK_TSA")
        names = recipients.resolve(to, column)
        order = Order(names, name, out, scheme or "", force, tsa, from_copy)
        stated = {"layout": layout, "size": size, "channels": channels, "scale": scale}
        of_files = scheme, message, password, font, bands, max_change
        of_models = data, target, max_drop, lr, factory, stated
        return Request(self._home, *of_files, *of_models, jobs, ray, csv).results(source, order)

    def lesson(
        self,
        to: str | None = None,
        *,
        name: str,
        data: "Data",
        out: str | os.PathLike[str] | None = None,
        force: bool = False,
        max_drop: float = 2.0,
        layout: str | None = None,
        size: int | str | None = None,
        channels: int | None = None,
        scale: str | None = None,
        tsa: str | None = None,
    ) -> "Lesson":
        """Begin a copy that your own loop will train, by a torch dataset or a Keras callback.

        `data` is what it trains on: (inputs, labels) or a dataset, with labels from 0.
        """
        from ownmark.datasets.stated import Stated
        from ownmark.platform.marking.in_training import Lesson

        tsa = tsa or os.environ.get("OWNMARK_TSA")
        order = Order(recipients.resolve(to), name, out, "trigger", force, tsa)
        return Lesson(
            self._home, data, Stated.parse(layout, size, channels, scale), max_drop, order
        )

    def verify(
        self,
        suspect: Any,
        *,
        name: str | None = None,
        scheme: str | None = None,
        alpha: float = DEFAULT_ALPHA,
        original: str | os.PathLike[str] | None = None,
        data: "Data | None" = None,
        trust: bool = False,
        factory: str | None = None,
        batch_size: int = 32,
        early_stop: bool = True,
        sandbox: bool = False,
        reserve: bool = False,
        protocol: str | None = None,
        request: str | None = None,
        upload: str | None = None,
        answer: str | None = None,
        header: str | Sequence[str] = (),
        rate: float | None = None,
        max_queries: int | None = None,
        blind: bool = False,
        password: str | None = None,
    ) -> "Finding":
        """Test a path, MLflow URI, URL, image array, live model or callable, and log the finding.

        Options that are not for the suspect's kind are ignored, so one set serves a mixed folder.
        """
        check_scheme(scheme)
        check_alpha(alpha)
        if needs_fetching(suspect) or needs_fetching(original):
            given = {name: value for name, value in locals().items() if name != "self"}
            with fetched(suspect) as given["suspect"], fetched(original) as given["original"]:
                return self.verify(**given)
        from ownmark.platform.verifying import Inquiry

        kind = kind_of(suspect)
        if kind == "model" or scheme in schemes_of("model"):
            scheme_for(kind, scheme)
        inquiry = Inquiry(name and recipients.tidy(name, "name"), scheme, alpha, blind)
        if kind != "model":
            from ownmark.platform.verifying.images import verify_picture_or_pdf

            if blind:
                scheme_for("document", scheme)
            if scheme == "font" or (original and kind_of(original) == "document"):
                original = None  # The ledger has a document's original.
            return verify_picture_or_pdf(self._home, suspect, inquiry, original, password)
        from ownmark.platform.verifying.models import ModelOptions, verify_model
        from ownmark.verifiers.endpoints import Asking
        from ownmark.verifiers.suspects import Loading

        headers, journals = [header] if isinstance(header, str) else header, self.path / "queries"
        asking = Asking(protocol, request, upload, answer, headers, rate, max_queries, journals)
        loading = Loading(trust, factory, sandbox, [self.path], asking)
        options = ModelOptions(data, loading, batch_size, early_stop, reserve)
        return verify_model(self._home, suspect, inquiry, options)

    def verify_each(
        self,
        suspects: Any,
        *,
        jobs: int | None = None,
        ray: str | None = None,
        csv: str | os.PathLike[str] | None = None,
        force: bool = False,
        **options: Any,
    ) -> "Iterator[Finding]":
        """Yield a finding for each suspect in a folder, a glob, a zip or a list, in order.

        It takes the options of `verify`. What cannot be tested gets the verdict `error`.
        """
        stated = inspect.signature(self.verify).bind(None, **options)
        stated.apply_defaults()
        check_scheme(stated.arguments["scheme"])
        check_alpha(stated.arguments["alpha"])
        crews.check(jobs, ray)
        from ownmark.platform.verifying.request import findings

        def verify(home: Home, suspect: Any) -> "Finding":
            return Vault(home).verify(suspect, **options)

        return findings(self._home, suspects, stated.arguments, verify, jobs, ray, csv, force)

    def stress(
        self,
        copy: Any,
        *,
        alpha: float = DEFAULT_ALPHA,
        password: str | None = None,
        data: "Data | None" = None,
        target: str | None = None,
        factory: str | None = None,
        others: Sequence[Any] = (),
        only: str | Sequence[str] = (),
    ) -> "list[Any]":
        """Verify a copy after each edit or attack, and log the table.

        Of a model, `others` are further licensees' copies to average it with, and `only` picks
        the attacks whose names hold those words.
        """
        check_alpha(alpha)
        if (kind := kind_of(copy)) == "model":
            from ownmark.platform.stressing.models import StressOptions, stress_model

            words = [only] if isinstance(only, str) else only
            options = StressOptions(data, target, factory, others, words)
            return stress_model(self._home, copy, alpha, options)
        refuse_for(kind, data=data, target=target, others=others or None, only=only or None)
        from ownmark.platform.stressing import edits

        if kind == "document":
            return edits.stress_document(self._home, copy, alpha, password)
        return edits.stress_image(self._home, copy, alpha)

    def tune(
        self,
        scans: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        password: str | None = None,
    ) -> "Tuning":
        """Fine-tune the blind reader's decoder on scans of our copies, and keep it if better."""
        require("torch", "Tuning")
        from ownmark.platform.tuning import tune

        return tune(
            self._home, [scans] if isinstance(scans, str | os.PathLike) else scans, password
        )

    def gate(self, model: str) -> "Decision":
        """Whether the policy lets this model version be promoted, as its files are now."""
        from ownmark.platform.worker import decide

        return decide(self._home, model)

    def doctor(self) -> "Iterator[Check]":
        """Check the key, the store, every signature and sealed file, and the extras."""
        from ownmark.platform.doctor import checks

        return checks(self._home)

    def list(
        self, *, to: str | None = None, name: str | None = None, copy: str | None = None
    ) -> list[Copy]:
        """The copies issued, oldest first."""
        recipient, name = to and recipients.tidy(to), name and recipients.tidy(name, "name")
        found = self._home.ledger().listed(recipient=recipient, name=name, copy_id=copy)
        return [Copy.of(issue) for issue in found]

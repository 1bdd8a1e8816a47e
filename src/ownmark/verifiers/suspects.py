"""Open whatever is suspected, without running a stranger's code."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ownmark.errors import ModelError, UnsafeModelError, UsageError, cause
from ownmark.media import urls
from ownmark.media.classifier import Classifier
from ownmark.media.files import sha256_of
from ownmark.media.models import live
from ownmark.media.models.files import ModelFile
from ownmark.media.sources import File
from ownmark.registry.records import Issue
from ownmark.schemes import SCHEMES
from ownmark.verifiers import sandbox as sandboxes
from ownmark.verifiers.endpoints import Asking

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger
    from ownmark.registry.store import Store


@dataclass(frozen=True)
class Suspect:
    classifier: Classifier
    sha256: str | None = None
    reused: Callable[[], int] = lambda: 0  # answers so far that came from an unfinished run
    unread: tuple[str, ...] = ()  # the other model files in its folder


def describe(thing: Any) -> str:
    if isinstance(thing, str | os.PathLike):
        location = File.of(thing).label
        return urls.redacted(location) if urls.is_endpoint(location) else location
    return f"<{getattr(thing, '__name__', type(thing).__name__)}>"


def fetch(location: str | os.PathLike[str], store: "Store | None", scratch: Path) -> Path:
    text = os.fspath(location)
    if not urls.is_mlflow_uri(text):
        return Path(text).expanduser()
    if store is None:
        raise UsageError(f"{text} is in MLflow. Download it, and give its path.")
    from ownmark.registry import models

    return models.download(store, text, scratch)


@dataclass(frozen=True)
class Loading:
    """How a model's file may be loaded, or its endpoint asked."""

    trust: bool = False
    factory: str | None = None
    sandbox: bool = False  # whether what is not ours goes into a child process
    hidden: Sequence[Path] = ()  # from that child
    asking: Asking = field(default_factory=Asking)


@contextmanager
def opened(
    thing: Any, store: "Store | None", ledger: "Ledger | None", loading: Loading
) -> Iterator[Suspect]:
    name = describe(thing)
    if model := live.adapted(thing, name):
        yield Suspect(model.classifier())
    elif isinstance(thing, str) and urls.is_endpoint(thing):
        from ownmark.verifiers.endpoints.client import connect

        with connect(thing, loading.asking) as endpoint:
            yield Suspect(endpoint.classifier(), None, lambda: endpoint.journal.reused)
    elif isinstance(thing, str | os.PathLike):
        with TemporaryDirectory() as scratch:
            path = fetch(thing, store, Path(scratch))
            with from_file(path, name, ledger, loading) as suspect:
                yield suspect
    elif callable(predict := getattr(thing, "predict", thing)):
        yield Suspect(Classifier(name, predict))
    else:
        raise UsageError(f"{name} is no path, MLflow URI, URL, model or callable.")


@contextmanager
def from_file(
    path: Path, name: str, ledger: "Ledger | None", loading: Loading
) -> Iterator[Suspect]:
    def known(digest: str) -> bool:
        """As a model. A picture or a text that was marked can be a pickle too."""
        found = (
            ledger.find(Issue, **{key: digest}) for key in ("sha256", "origin_sha256") if ledger
        )
        return any(SCHEMES[issue.scheme].kind == "model" for issues in found for issue in issues)

    file, digest = ModelFile.inspect(path, name), sha256_of(path)
    safe = not file.danger or bool(loading.factory and file.form in ("pickle", "joblib"))
    confined = loading.sandbox and not loading.factory and not sandboxes.unavailable()
    if loading.trust or (safe and not confined):
        with file.as_suspect(loading.factory) as classifier:
            yield Suspect(classifier, digest, unread=file.unread)
    elif known(digest):
        # Load a private copy, so that the bytes which were checked are the bytes which run.
        with TemporaryDirectory() as scratch:
            private = Path(scratch, f"suspect{path.suffix}")
            try:
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, private)
            except OSError as error:
                raise ModelError(f"{name} cannot be read: {cause(error)}") from error
            if sha256_of(private) != digest:
                raise UnsafeModelError(f"{name} changed while it was being read.")
            yield Suspect(ModelFile.inspect(private, name).classifier(), digest, unread=file.unread)
    elif confined:
        with sandboxes.loaded(path, name, loading.hidden) as classifier:
            yield Suspect(classifier, digest, unread=file.unread)
    else:
        why = f"{name} is {file.danger}, so loading it could run its author's code"
        raise UnsafeModelError(
            f"{why}, and there is no sandbox for it: {sandboxes.unavailable()}."
            if loading.sandbox
            else f"{why}, and the ledger does not know it. Pass --sandbox, or --trust, or serve it "
            "apart and verify its URL. A bare state dict is safe to read with --factory "
            "module:function."
        )

"""Open whatever is suspected, without running a stranger's code."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ownmark.errors import ModelError, UnsafeModelError, UsageError, cause
from ownmark.media import forms, model_files, urls
from ownmark.media.classifier import Classifier
from ownmark.media.files import sha256_of
from ownmark.media.model_files import ModelFile
from ownmark.registry import models
from ownmark.registry.ledger import Ledger
from ownmark.registry.records import Issue
from ownmark.registry.store import Store


@dataclass(frozen=True)
class Suspect:
    classifier: Classifier
    sha256: str | None = None


def is_live_module(thing: object) -> bool:
    torch = sys.modules.get("torch")  # if it is not imported, nothing is a module
    return torch is not None and isinstance(thing, torch.nn.Module)


def describe(thing: Any) -> str:
    if isinstance(thing, str | os.PathLike):
        location = os.fsencode(thing).decode(errors="replace")
        return urls.redacted(location) if urls.is_endpoint(location) else location
    return f"<{getattr(thing, '__name__', type(thing).__name__)}>"


def expand(location: str) -> list[str]:
    """The models, images and PDFs under a folder; anything else stands for itself."""
    if not location or not os.path.isdir(location):  # noqa: PTH112 (a URL can be too long a path)
        return [location]
    found, suffixes = [], (*model_files.SUFFIXES, *forms.FORM_OF_SUFFIX, ".pdf")
    for folder, folders, names in os.walk(location):
        if model_files.MANIFEST in names:
            found.append(folder)
            folders.clear()
        else:
            folders[:] = [name for name in folders if not name.startswith(".")]
            visible = (name for name in names if not name.startswith("."))
            found += [str(Path(folder, n)) for n in visible if n.lower().endswith(suffixes)]
    return sorted(found) or [location]


def fetch(location: str | os.PathLike[str], store: Store, scratch: Path) -> Path:
    text = os.fspath(location)
    if urls.is_mlflow_uri(text):
        return models.download(store, text, scratch)
    return Path(text).expanduser()


@contextmanager
def opened(
    thing: Any, store: Store, ledger: Ledger, *, trust: bool, factory: str | None
) -> Iterator[Suspect]:
    name = describe(thing)
    if is_live_module(thing):
        from ownmark.media.torch_models import TorchModel

        yield Suspect(TorchModel.of(thing, name).classifier())
    elif isinstance(thing, str) and urls.is_endpoint(thing):
        from ownmark.verifiers import endpoints

        with endpoints.connect(thing) as classifier:
            yield Suspect(classifier)
    elif isinstance(thing, str | os.PathLike):
        with TemporaryDirectory() as scratch:
            path = fetch(thing, store, Path(scratch))
            yield _from_file(path, name, ledger, Path(scratch), trust, factory)
    elif callable(predict := getattr(thing, "predict", thing)):
        yield Suspect(Classifier(name, predict))
    else:
        raise UsageError(f"{name} is no path, MLflow URI, URL, model or callable.")


def _from_file(
    path: Path, name: str, ledger: Ledger, scratch: Path, trust: bool, factory: str | None
) -> Suspect:
    file = ModelFile.inspect(path, name)
    if trust or not file.danger or (factory and file.form == "pickle"):
        return Suspect(file.classifier(factory), sha256_of(path))

    def known_digest(path: Path) -> str:
        digest = sha256_of(path)
        if ledger.find(Issue, sha256=digest) or ledger.find(Issue, origin_sha256=digest):
            return digest
        raise UnsafeModelError(
            f"{name} is {file.danger}, so loading it could run its author's code, and the "
            "ledger does not know it. Serve it in a sandbox and verify its URL, or pass --trust. "
            "A bare state dict is safe to read with --factory module:function."
        )

    digest = known_digest(path)
    if not path.is_relative_to(scratch):
        # Load a private copy, so that the bytes which were checked are the bytes which run.
        private = scratch / f"suspect{path.suffix}"
        try:
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, private)
        except OSError as error:
            raise ModelError(f"{name} cannot be read: {cause(error)}") from error
        digest, file = known_digest(private), ModelFile.inspect(private, name)
    return Suspect(file.classifier(), digest)

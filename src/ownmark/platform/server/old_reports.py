"""Move the pictures of suspects out of the reports that earlier releases logged to MLflow."""

import re
import time
from collections.abc import Iterator

from mlflow.entities import Run, ViewType

from ownmark import progress
from ownmark.errors import StoreError
from ownmark.media.files import write_atomically
from ownmark.platform.home import Home
from ownmark.platform.verifying import REPORT
from ownmark.registry import folders
from ownmark.registry.store import Store

_MARKER_FILE = "reports-moved"
_SHOWS_SUSPECT = re.compile(r'<img src="data:[^"]*" alt="The suspect">')
_PICTURES = re.compile(r"<figure><div>(?:<img |<svg [^>]*>\s*<image ).*?</figure>", re.DOTALL)


def move_pictures(home: Home) -> None:
    """The whole report goes into the vault, and MLflow keeps the rest. A run is read once."""
    if not (home.path / folders.OWNER_FILE).exists():
        return
    marker, now = home.path / _MARKER_FILE, int(time.time() * 1000)
    since = int(marker.read_text()) if marker.exists() else 0
    owner, complete = folders.owner_of(home.path).fingerprint, True
    for run in _verifications(home.store, since):
        try:
            _move(home, run, owner)
        except StoreError as error:
            progress.note(f"The reports of run {run.info.run_id} may still show a suspect. {error}")
            complete = False
    if complete:
        write_atomically(marker, str(now).encode(), replace=True, mode=0o600)


def _move(home: Home, run: Run, owner: str) -> None:
    for name, suffix in _reports(home.store, run):
        page = home.store.get(run.info, name).decode(errors="replace")
        if _SHOWS_SUSPECT.search(page) and f"owner's key {owner}" in page:
            private = home.report(run.info.run_id + suffix)
            write_atomically(private, page.encode(), replace=True, mode=0o600)
            home.store.put(run.info, name, _PICTURES.sub("", page).encode())


def _verifications(store: Store, since: int) -> Iterator[Run]:
    """In any experiment, as `mlflow run` chooses its own. A deleted run still has its files."""
    wanted = f"tags.`ownmark.job` LIKE 'verify%' AND attributes.start_time >= {since}"
    with store.errors():
        ids = [each.experiment_id for each in store.experiments()]
        page = store.client.search_runs(ids, wanted, ViewType.ALL)
        yield from page
        while token := page.token:
            yield from (
                page := store.client.search_runs(ids, wanted, ViewType.ALL, page_token=token)
            )


def _reports(store: Store, run: Run) -> list[tuple[str, str]]:
    """The name of each in the run, and what follows the run's id in its name in the vault."""
    with store.errors():
        files = store.files(run.info)
        names = [each.path for folder in (None, "reports") for each in files.list_artifacts(folder)]
    numbered = filter(None, (re.fullmatch(r"reports/(\d+)\.html", name) for name in names))
    return [(REPORT, "")] * (REPORT in names) + [(each[0], f"-{each[1]}") for each in numbered]

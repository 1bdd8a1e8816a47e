"""A child that holds the key, and does one job after another. Both ways go lines of JSON."""

import json
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from ownmark import progress
from ownmark.errors import PolicyError, UsageError, explain
from ownmark.media import urls
from ownmark.media.sources import File
from ownmark.platform.copies import Copy
from ownmark.platform.home import Home
from ownmark.platform.kinds import kind_of
from ownmark.platform.runner_pool import Runner
from ownmark.platform.server import pasted_lists
from ownmark.platform.server.records import finding_record
from ownmark.platform.vault import Vault
from ownmark.registry import models, versions
from ownmark.registry.policy import Policy
from ownmark.schemes import Kind

T = TypeVar("T")
Request = dict[str, Any]

INPUTS, COPIES, ARCHIVE = "inputs", "copies", "copies.zip"
_ONLY_FOR = {
    "password": (["document"], "a PDF"),
    "original": (["image"], "an image"),
    "blind": (["document", "image"], "a document, or a picture of one"),
}


class Reporter(Runner):
    def note(self, text: str) -> None:
        self.tell(note=text)

    def track(self, steps: Sequence[T], label: str) -> Iterator[T]:
        due = 0.0
        for done, step in enumerate(steps):
            if time.monotonic() > due:
                self.tell(progress={"label": label, "done": done, "total": len(steps)})
                due = time.monotonic() + 0.2
            yield step


def _verify(home: Home, request: Request, stack: ExitStack) -> Request:
    source, evidence = request.pop("source"), request.pop("evidence")
    policy, trust = Policy.of(home.path), False
    if urls.is_endpoint(source):
        policy.check_host(source)
    elif urls.is_mlflow_uri(source):
        version = versions.find(home.store, source)
        path = stack.enter_context(versions.fetched(home.store, version, policy))
        source, trust = File(path, models.uri_of(version)), policy.trusts(version.name)
    _note_unused(kind_of(source), request)
    finding = Vault(home).verify(
        source, trust=trust, sandbox=True, early_stop=not evidence, **request
    )
    record = finding_record(home, finding)
    if evidence and finding.matches:
        saved = finding.save(home.evidence(finding.run_id or ""))
        record["evidence"] = vars(saved) | {
            "path": f"findings/{finding.run_id}/evidence",
            "note": saved.note,
        }
    return {"results": [record], "headline": finding.headline}


def _mark(home: Home, request: Request, stack: ExitStack) -> Request:
    source, policy = request.pop("source"), Policy.of(home.path)
    if text := request.pop("to_list"):
        request["to"] = pasted_lists.names_in(text)
    if any(each.startswith("@") for each in request["to"]):  # elsewhere, a file to read
        raise UsageError("A recipient's name cannot start with @.")
    if urls.is_mlflow_uri(source):
        version = versions.find(home.store, source)
        if not policy.trusts(version.name):
            line = f"trust = [{json.dumps(version.name)}]"
            raise PolicyError(
                f"Marking a model runs its code. To allow it, add to the policy: {line}"
            )
        path = stack.enter_context(versions.fetched(home.store, version, policy))
        source, rule = File(path, models.uri_of(version)), policy.marking_of(version.name)
        request["name"] = request["name"] or version.name
        if rule and not request["data"]:
            request["data"] = home.beside(rule.data)
            request["target"] = rule.target
    elif kind_of(source) == "model":
        raise UsageError(
            f"{source} is not an image, a PDF or a text. To mark a model, register it in MLflow "
            "and give its URI."
        )
    else:
        request["out"] = f"{COPIES}/{{to}}/{{file}}"
        source = File.of(source)  # never a batch: a picture may be a zip of pickles too
    _note_unused(kind_of(source), request)
    made = list(Vault(home).mark_each(source, jobs=1, **request))
    files = sorted(str(path) for path in Path(COPIES).rglob("*") if path.is_file())
    if len(files) > 1:
        with zipfile.ZipFile(ARCHIVE, "w", strict_timestamps=False) as archive:
            for name in files:
                archive.write(name, Path(name).relative_to(COPIES))
        files.insert(0, ARCHIVE)
    count = sum(isinstance(each, Copy) for each in made)
    headline = f"{count} {'copy' if count == 1 else 'copies'} made"
    headline += f", {len(made) - count} refused." if count < len(made) else "."
    return {"results": [each.to_dict() for each in made], "files": files, "headline": headline}


def _note_unused(kind: Kind, request: Request) -> None:
    """The vault passes over the options that are for other kinds of file, and says nothing."""
    for option, (kinds, meant) in _ONLY_FOR.items():
        if request.get(option) and kind not in kinds:
            progress.note(f"`{option}` was not used: it is only for {meant}.")


def main() -> None:
    reporter, home = Reporter(), Home(None, None, None)
    import ownmark.platform.verifying.images  # noqa: F401 (before the first job, not during it)

    home.store  # noqa: B018
    for request in reporter.requests():
        # In the job's folder an upload is called by its own name, in findings and in the ledger.
        os.chdir(folder := request.pop("folder"))
        try:
            with progress.shown_on(reporter), ExitStack() as stack:
                job = _mark if request.pop("kind") == "mark" else _verify
                outcome = job(home, request, stack)
            outcome["state"] = "done"
        except Exception as error:  # whatever it was, the next job may do better
            outcome = {"state": "failed", "reason": explain(error).replace(f"{folder}/", "")}
        os.chdir(home.path)
        reporter.tell(**outcome)


if __name__ == "__main__":
    main()

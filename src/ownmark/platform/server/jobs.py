"""Long work, queued for child processes. Marking has its own, so that it delays no verdict."""

import asyncio
import secrets
import shutil
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ownmark.platform.runner_pool import FAILED, TIMED_OUT, Message, RunnerPool, Task
from ownmark.platform.server.forms import Job, Progress

MAX_WAITING = 100
KEPT, KEPT_SECONDS = 500, 24 * 3600

_AT_ONCE = {"verify": 2, "mark": 1}
_SECONDS = {"verify": 30 * 60, "mark": 24 * 3600}


class BusyError(Exception):
    pass


@dataclass
class Entry:
    job: Job
    folder: Path
    loop: asyncio.AbstractEventLoop
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    ended: float | None = None


class Jobs:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder = folder
        self._entries: dict[str, Entry] = {}
        self._lock = threading.Lock()
        self._stopping = False
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        pool = partial(RunnerPool, f"{__package__}.runner", environment)
        self._pools = {k: pool(at_once=n, seconds=_SECONDS[k]) for k, n in _AT_ONCE.items()}
        self._pools["verify"].warm_up()

    def new(self, kind: Any) -> Entry:
        """With an empty folder. It is not a job until it is submitted."""
        if self._pools[kind].waiting >= MAX_WAITING:
            raise BusyError
        job = Job(id=secrets.token_hex(16), kind=kind)
        (self._folder / job.id).mkdir()
        return Entry(job, self._folder / job.id, asyncio.get_running_loop())

    def submit(self, entry: Entry, request: dict[str, Any]) -> None:
        with self._lock:
            self._entries[entry.job.id] = entry
        place = {"kind": entry.job.kind, "folder": str(entry.folder)}
        task = Task(request | place, partial(_update, entry.job))
        self._pools[entry.job.kind].submit(task).add_done_callback(partial(self._end, entry))

    def get(self, job_id: str) -> Entry | None:
        return self._entries.get(job_id)

    def stop(self) -> None:
        self._stopping = True
        for pool in self._pools.values():
            pool.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _end(self, entry: Entry, outcome: "Future[Message]") -> None:
        if self._stopping:
            return
        error = outcome.exception()
        ending = {"state": FAILED, "reason": str(error)} if error else outcome.result()
        if ending["state"] == TIMED_OUT:
            ending["state"] = FAILED
        # Uploads go at once. Copies stay until they are forgotten.
        for path in entry.folder.iterdir():
            if not any(Path(name).parts[0] == path.name for name in ending.get("files", ())):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        entry.job, entry.ended = entry.job.model_copy(update=ending), time.monotonic()
        entry.loop.call_soon_threadsafe(entry.finished.set)
        self._forget_old()

    def _forget_old(self) -> None:
        with self._lock:
            ended = [each for each in self._entries.values() if each.ended]
            # A stream of verifications must not push out copies that nobody has fetched yet.
            plain = [each for each in ended if not each.job.files]
            old = plain[:-KEPT] + [
                e for e in ended if time.monotonic() - (e.ended or 0) > KEPT_SECONDS
            ]
            for each in old:
                self._entries.pop(each.job.id, None)
        for each in old:
            shutil.rmtree(each.folder, ignore_errors=True)


def _update(job: Job, report: Message) -> None:
    job.state = "running"
    if "note" in report:
        job.notes = [*job.notes, report["note"]]
    elif "progress" in report:
        job.progress = Progress(**report["progress"])

"""Long work, queued for child processes. Marking has its own, so that it delays no verdict."""

import asyncio
import json
import queue
import secrets
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ownmark.platform import children
from ownmark.platform.server.forms import Job, Progress

MAX_WAITING = 100
KEPT, KEPT_SECONDS = 500, 24 * 3600

_RUNNERS = {"verify": 2, "mark": 1}
_SECONDS = {"verify": 30 * 60, "mark": 24 * 3600}
INPUTS = "inputs"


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
        self._folder, self._environment = folder, environment
        self._entries: dict[str, Entry] = {}
        self._queues: dict[str, queue.SimpleQueue[tuple[Entry, dict[str, Any]]]] = {}
        self._children: set[children.Child] = set()
        self._lock = threading.Lock()
        self._stopping = False
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        for kind, count in _RUNNERS.items():
            self._queues[kind] = queue.SimpleQueue()
            for number in range(count):
                eager = kind == "verify" and number == 0
                threading.Thread(target=self._work, args=(kind, eager), daemon=True).start()

    def new(self, kind: Any) -> Entry:
        """With an empty folder. It is not a job until it is submitted."""
        if self._queues[kind].qsize() >= MAX_WAITING:
            raise BusyError
        job = Job(id=secrets.token_hex(16), kind=kind)
        (self._folder / job.id).mkdir()
        return Entry(job, self._folder / job.id, asyncio.get_running_loop())

    def submit(self, entry: Entry, request: dict[str, Any]) -> None:
        with self._lock:
            self._entries[entry.job.id] = entry
        self._queues[entry.job.kind].put((entry, request))

    def get(self, job_id: str) -> Entry | None:
        return self._entries.get(job_id)

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            for child in self._children:
                child.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> children.Child:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with self._lock:
            if self._stopping:
                raise SystemExit
            child = children.start(
                "-m", f"{__package__}.runner", environment=self._environment, **pipes
            )
            self._children.add(child)
        return child

    def _discard(self, child: children.Child) -> None:
        with self._lock:
            child.stop()
            self._children.discard(child)

    def _work(self, kind: str, eager: bool) -> None:
        child = self._start() if eager else None
        while True:
            entry, request = self._queues[kind].get()
            ending = None
            for _ in range(2):  # a child may have died while it was idle
                if ending is None and entry.job.state == "queued":
                    child = child or self._start()
                    if (ending := _follow(child, entry, request)) is None:
                        self._discard(child)
                        child = None
            ending = ending or {"state": "failed", "reason": "The job crashed, or ran out of time."}
            # Uploads go at once. Copies stay until they are forgotten.
            for path in entry.folder.iterdir() if entry.folder.exists() else ():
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


def _follow(child: children.Child, entry: Entry, request: dict[str, Any]) -> dict[str, Any] | None:
    """The job's last report, or None if the child died first."""
    asked, told, job = child.process.stdin, child.process.stdout, entry.job
    assert asked and told
    timer = threading.Timer(_SECONDS[job.kind], child.process.kill)
    timer.daemon = True
    timer.start()
    try:
        line = json.dumps(request | {"kind": job.kind, "folder": str(entry.folder)})
        asked.write(f"{line}\n".encode())
        asked.flush()
        for report in map(json.loads, told):
            if "state" in report:
                return dict(report)
            job.state = "running"
            if "note" in report:
                job.notes = [*job.notes, report["note"]]
            else:
                job.progress = Progress(**report["progress"])
    except (OSError, ValueError):  # it died, perhaps in the middle of a line
        pass
    finally:
        timer.cancel()
    return None

"""What the benchmarks of batches share: an archive of photos, and a command's time and memory."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from itertools import islice, product

import psutil
from harness import DATA, WORK
from PIL import Image

FOLDER = WORK / "batches"


def photos(count, side=None):
    """BSDS500's JPEGs and Kodak's and CID22's PNGs, each turned, mirrored and trimmed in turn."""
    folder = FOLDER / f"photos-{count}-{side or 'whole'}"
    if folder.exists():
        return folder
    sources = sorted(
        p for s in ("bsds500", "kodak", "cid22") for p in (DATA / "photos" / s).iterdir()
    )
    (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
    ways = product(range(8), Image.Transpose, sources)
    for number, (trim, turn, source) in enumerate(islice(ways, count)):
        image = Image.open(source).convert("RGB").transpose(turn)
        image = image.crop((trim, 0, trim + side, side) if side else (trim, 0, *image.size))
        image.save(partial / f"{number:05}{source.suffix}", quality=90, compress_level=1)
    return partial.rename(folder)


def emptied(name):
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    return FOLDER / name


@dataclass
class Outcome:
    seconds: float
    megabytes: int  # at the peak, with its workers
    lines: list

    def tally(self, field):
        return dict(Counter(line.get(field) for line in self.lines))


def run(*command, home=None, cores=None):
    environment = os.environ | {"OWNMARK_HOME": str(home)}
    pinned = ["taskset", "--cpu-list", cores] * bool(cores)
    start, peak = time.perf_counter(), 0
    with (FOLDER / "lines").open("w+") as out:
        process = psutil.Popen([*pinned, *map(str, command)], stdout=out, env=environment)
        while True:
            try:
                process.wait(0.5 if time.perf_counter() > start + 10 else 0.05)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _memory(process))
        seconds = time.perf_counter() - start
        out.seek(0)
        return Outcome(seconds, peak >> 20, [json.loads(x) for x in out if x.startswith("{")])


def ownmark(home, *arguments, cores=None):
    return run("ownmark", *arguments, "--json", home=home, cores=cores)


def _memory(process):
    try:
        return sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def peer_python():
    """A Python that has invisible-watermark."""
    python = os.environ.get("PEER_PYTHON")
    if not python or subprocess.run([python, "-c", "import imwatermark"]).returncode:
        raise SystemExit("Set PEER_PYTHON to a Python that has invisible-watermark.")
    return python

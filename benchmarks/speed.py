"""Every verb and scheme through Python, HTTP and the command line: speed.py [WORD ...]

It prints a Markdown table. Each job stands beside the plain work that it cannot avoid, and photos
beside dwtDctSvd too if PEER_PYTHON is set.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import median

import joblib
import numpy as np
import onnxruntime
import pandas
import pikepdf
import pypdfium2
import rasterio
import rasterio.shutil
import torch
from harness import DATA, LOG_ONE_RUN, describe_machine, fresh_vault
from PIL import Image
from serve_harness import nets, pdfs, programs
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import ownmark
from ownmark.classifiers import networks
from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets import edits, folders
from ownmark.datasets.digits import write_digits
from ownmark.media.files import sha256_of

PHOTOS = {
    "0.15 MP": DATA / "photos/bsds500/130026.jpg",
    "8 MP": DATA / "photos/large/phone-8mp.jpg",
}
SCENES = {"0.8 MB": "landsat7-6band-uint8.tif", "3.3 MB": "landsat8-106071-b3-uint16.tif"}
PDFS = {"1 page": "google-docs.pdf", "long": "pdfwriter-dmca-summary.pdf"}
numbers = count()


@dataclass
class Job:
    title: str
    verb: str
    given: object  # its one argument, or what makes a new one for each round
    plain: object  # the work beside it, and
    beside: str  # what that is
    options: dict = field(default_factory=dict)
    http: bool = True
    peer: float | None = None
    rounds: int = 3

    def argument(self):
        return self.given() if callable(self.given) else self.given

    def stated(self):
        own = {"to": f"r{next(numbers)}"} if self.verb == "mark" else {}
        return own | self.options

    def in_python(self, given):
        if self.verb == "audit":
            return ownmark.audit(given)
        result = getattr(vault, self.verb)(*[given] * bool(given), **self.stated())
        return list(result) if self.verb == "doctor" else result

    def over_http(self, given):
        if self.verb in ("list", "gate"):
            path, asked = ("gate", {"uri": given}) if given else ("copies", self.options)
            return served.api.get(path, params=asked).raise_for_status()
        job = served.job(self.verb, given, **{k: v for k, v in self.stated().items() if k != "out"})
        assert job["state"] == "done", job

    def as_command(self, given):
        options = [part for k, v in self.stated().items() for part in (f"--{k}", v)]
        done = programs.run(
            "ownmark", self.verb, *[given] * bool(given), *options, OWNMARK_HOME=vault.path
        )
        assert done.returncode != 2, done.stderr


def seconds(call, rounds, prepare=lambda: None):
    times = []
    for _ in range(rounds):
        given, start = prepare(), time.perf_counter()
        call(given)
        times.append(time.perf_counter() - start)
    return min(times) if rounds < 3 else median(times)


def anew(source):
    """Another file with the same content, so that nothing is known of it."""

    def made():
        path = files / f"{next(numbers)}{source.suffix}"
        path.write_bytes(source.read_bytes() + b"\n" * next(numbers))
        return path

    return made


def dwt_dct_svd(photo):
    if "PEER_PYTHON" not in os.environ:
        return {}
    command = [os.environ["PEER_PYTHON"], Path(__file__).with_name("peer_dwt.py"), photo]
    return json.loads(subprocess.check_output([*command, files / "peer.jpg", "1"]))


def photo_jobs():
    for size, photo in PHOTOS.items():
        peer = dwt_dct_svd(photo)

        def resave(photo=photo):
            Image.open(photo).save(files / "plain.jpg", quality="keep")

        reading = lambda photo=photo: Image.open(photo).load(), "decode"
        suspects = {}
        for scheme, more in {"ring": {}, "rdwt": {"message": "order 4711"}}.items():
            options = {"scheme": scheme, **more, **OUT}
            title = f"mark {scheme}, {size}"
            yield Job(
                title,
                "mark",
                anew(photo),
                resave,
                "save again",
                options,
                peer=peer.get("mark file"),
            )
            suspects[scheme] = vault.mark(photo, scheme, **options)[0].output
        suspects["turned"] = files / f"turned-{photo.name}"
        turned = edits.rotate(np.asarray(Image.open(suspects["ring"])), 15)
        Image.fromarray(turned).save(suspects["turned"], quality=90)
        for what, suspect in (suspects | {"unmarked": photo}).items():
            yield Job(
                f"verify {what}, {size}", "verify", suspect, *reading, peer=peer.get("verify file")
            )


def scene_jobs():
    for size, name in SCENES.items():
        scene = DATA / "scenes" / name

        def copy(scene=scene):
            rasterio.shutil.copy(scene, files / "plain.tif", compress="deflate")

        yield Job(f"mark a scene, {size}", "mark", anew(scene), copy, "GDAL's copy", OUT)
        (made,) = vault.mark(scene, "scene", **OUT)
        reading = lambda made=made: rasterio.open(made.output).read(), "read"
        yield Job(f"verify a scene, {size}", "verify", made.output, *reading)


def document_jobs():
    for size, name in PDFS.items():
        source = DATA / "documents/pdf" / name
        size = f"{len(pypdfium2.PdfDocument(source))} pages" if size == "long" else size
        resave = lambda s=source: pikepdf.open(s).save(files / "plain.pdf"), "pikepdf"
        (made,) = vault.mark(source, "reader", **OUT)
        yield Job(f"mark font, {size}", "mark", anew(source), *resave, OUT, rounds=2)
        yield Job("  for a further reader", "mark", source, *resave, OUT)

        def draw(made=made):
            return [page.render(150 / 72) for page in pypdfium2.PdfDocument(made.output)]

        yield Job(f"verify a PDF, {size}", "verify", made.output, draw, "draw it")
    Image.fromarray(pdfs.drawn(made.output, 2)).save(page := files / "page.png")
    yield Job("verify a page's picture", "verify", page, lambda: Image.open(page).load(), "decode")
    yield Job(
        "tune, on that page",
        "tune",
        page,
        lambda: vault.verify(page),
        "verify it",
        {},
        False,
        rounds=1,
    )


def model_jobs():
    def asked(path, inputs):
        session = onnxruntime.InferenceSession(path)
        return session.run(None, {session.get_inputs()[0].name: inputs})

    digits, (images, labels) = write_digits(files / "digits"), nets.digits(side=32)
    network = nets.trained(nets.cnn, (images, labels))
    torch.save(network, source := files / "cnn.pt")
    training = lambda: nets.trained(nets.cnn, (images, labels)), "its training"
    for scheme in ("trigger", "wm-class"):
        options = {"data": digits, "size": 32, "scheme": scheme, "out": files / "{to}.onnx"}
        yield Job(
            f"mark {scheme}, a small CNN", "mark", source, *training, options, False, rounds=1
        )
    (made,) = vault.mark(source, "clinic", **options | {"scheme": "trigger"})
    yield Job(
        "verify its ONNX", "verify", made.output, lambda: asked(made.output, images[:78]), "run it"
    )

    (registered,) = vault.mark(source, "lab", data=digits, size=32)
    vault.gate(registered.output)
    yield Job("gate", "gate", registered.output, lambda: sha256_of(source), "hash it")

    def bare():
        part = folders.load(folders.ClassFolder.open(digits).train, (32, 32, 1))
        pixels, classes = torch.tensor(part.values), torch.tensor(part.labels)
        with seeded(0):
            list(fit(networks.paper_cnn(10, 1, 32), pixels, classes, epochs=8, lr=2e-3))

    options = {"data": digits, "arch": "paper", "size": 32, "epochs": 8}
    yield Job("train", "train", "digits", bare, "the loop alone", options, False, rounds=1)

    rows, labels = make_classification(12_000, 30, n_informative=12, random_state=1)
    frame = pandas.DataFrame(rows).add_prefix("c")
    frame.assign(label=labels).to_csv(files / "rows.csv", index=False)
    joblib.dump(RandomForestClassifier(50).fit(frame, labels), source := files / "forest.joblib")
    options = {"data": files / "rows.csv", "target": "label", "out": files / "{to}.joblib"}
    fitting = lambda: RandomForestClassifier(50).fit(frame, labels), "its fit"
    yield Job("mark trigger, a forest", "mark", source, *fitting, options, False, rounds=1)


def other_jobs():
    (made,) = vault.mark(PHOTOS["0.15 MP"], "other", name="proofs", **OUT)
    case = vault.verify(made.output).save(files / "case.zip").path

    def unzip():
        return Image.open(io.BytesIO(zipfile.ZipFile(case).read("suspect.jpg"))).load()

    def edit():
        pixels = np.asarray(Image.open(made.output))
        return [each(pixels) for each in (edits.STANDARD | edits.HARDER).values()]

    def hashing():
        return sha256_of(vault.path / "artifacts")

    yield Job("audit", "audit", case, unzip, "unzip, decode", http=False)
    yield Job("stress a photo", "stress", made.output, edit, "the edits", http=False, rounds=1)
    yield Job(
        "list",
        "list",
        None,
        vault._home.store.client.search_experiments,
        "one query",
        {"to": "other"},
    )
    yield Job("doctor", "doctor", None, hashing, "hash its files", http=False)


def shown(value):
    return "" if value is None else f"{value:.2g}" if value < 10 else f"{value:.0f}"


describe_machine()
print("| seconds | Python | HTTP | command | beside | its time | times that | dwtDctSvd |")
print("|---|---|---|---|---|---|---|---|")
for jobs in (photo_jobs, scene_jobs, document_jobs, model_jobs, other_jobs):
    if not any(word in jobs.__name__ for word in sys.argv[1:] or [""]):
        continue
    vault = fresh_vault(f"speed-{jobs.__name__}")
    shutil.rmtree(files := Path(f"{vault.path}-files"), ignore_errors=True)
    OUT = {"out": files / "{to}" / "{file}"}
    vault.mark(DATA / "photos/bsds500/12003.jpg", "first", **OUT)
    with programs.serving(vault.path) as served:
        for job in jobs():
            ways = [
                (job.in_python, job.rounds),
                (job.over_http, job.rounds * job.http),
                (job.as_command, 1),
            ]
            times = [seconds(way, n, job.argument) if n else None for way, n in ways]
            plain = seconds(lambda _, job=job: job.plain(), job.rounds)
            cells = [
                *map(shown, times),
                job.beside,
                *map(shown, (plain, times[0] / plain, job.peer)),
            ]
            print(f"| {job.title.strip()} | {' | '.join(cells)} |", flush=True)
start = seconds(lambda _: programs.run(sys.executable, "-c", LOG_ONE_RUN, vault.tracking_uri), 3)
print(f"A script that logs one run takes {start:.2g} s.")

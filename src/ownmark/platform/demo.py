"""The whole job as a story. Every line of it is measured as it is told."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from textwrap import indent
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from PIL import Image, ImageOps

from ownmark.datasets import attacks, captures, digits, edits, folders, synthetic
from ownmark.errors import MissingExtraError, OutputError, require
from ownmark.media.inputs import InputSpec
from ownmark.media.models import live
from ownmark.media.models.base import Network
from ownmark.media.pdf.rendering import pages_of
from ownmark.platform.copies import Copy
from ownmark.platform.vault import Vault
from ownmark.registry.database import sqlite_uri

if TYPE_CHECKING:
    from ownmark.platform.training import Trained

_THIEF_IMAGES = 600


class Audience(Protocol):
    def say(self, text: str) -> None: ...

    def result(self, record: Mapping[str, Any], text: str | None) -> None: ...


class Demo:
    def __init__(self, folder: Path | None, data: str | None, audience: Audience) -> None:
        if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise OutputError(f"{folder} is in use. Give the demo a new or empty folder.")
        self._folder = (folder or Path(mkdtemp(prefix="ownmark-demo-"))).resolve()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._built_in = data is None
        self._data = Path(data) if data else digits.write_digits(self._folder / "digits")
        self._audience = audience
        home = self._folder / "vault"
        self.vault = Vault.open(home, tracking_uri=sqlite_uri(home / "mlflow.db"))
        self.as_expected = True
        self._numbers = count(1)

    def tell(self) -> None:
        self._of_pictures()
        self._of_documents()
        try:
            require("torch", "The part on models")
        except MissingExtraError as error:
            if not self._built_in:
                raise
            self._audience.say(f"\n{error}")
        else:
            self._of_models()
        self._audience.say("\nOpen a report in a browser, or browse every run in MLflow.")

    def _step(self, text: str) -> None:
        number = next(self._numbers)
        self._audience.say("\n" * (number > 1) + f"{number}. {text}")

    def _of_models(self) -> None:
        subject = "handwritten digits" if self._built_in else str(self._data)
        self._step(f"A lab trains a classifier on {subject}.")
        lab = self._train("digits" if self._built_in else "classifier", seed=0)

        self._step("It licenses three clinics. The third copy also gets the paper's 'WM' class.")
        _, stolen = self._mark(lab, ["clinic-a", "clinic-b"], "trigger")
        (stamped,) = self._mark(lab, ["clinic-c"], "wm-class")

        self._step("A thief fine-tunes one copy for 5 epochs and passes it on as an ONNX file.")
        self._verify(self._steal(stolen, lab.spec), "clinic-b")

        self._step("A rival trains the same network on the same data.")
        rival = self._train("rival", seed=1)
        self._verify(self._export(rival.model, "rival.onnx", lab.spec), None)

        self._step(
            "Shown images stamped 'WM', the third copy answers 'WM'. Its secret mark names it."
        )
        self._verify(stamped.output, "clinic-c", data=self._data)

    def _of_pictures(self) -> None:
        self._step("A studio sends one picture to two clients.")
        proof = self._folder / "proof.png"
        Image.fromarray(synthetic.picture(3, 768, 512)).save(proof)
        copies = self.vault.mark(proof, ["acme", "bolt"], out=self._folder / "proof-{to}.png")
        for copy in copies:
            self._show(copy.to_dict(), copy.summary)

        self._step(
            "One turns up turned, cropped, shrunk and recompressed. The source names nobody."
        )
        turned = edits.rotate(np.asarray(Image.open(copies[1].output)), 20)
        Image.fromarray(edits.resize(edits.crop(turned, 0.5), 0.8)).save(self._folder / "leak.jpg")
        self._verify(self._folder / "leak.jpg", "bolt")
        self._verify(proof, None)

        self._step("A third copy carries words, which outlive a mirroring and a JPEG.")
        worded = {"scheme": "rdwt", "message": "order 4711", "out": self._folder / "proof-{to}.png"}
        (copy,) = self.vault.mark(proof, "cog", **worded)
        self._show(copy.to_dict(), copy.summary)
        ImageOps.mirror(Image.open(copy.output)).save(self._folder / "mirrored.jpg")
        self._verify(self._folder / "mirrored.jpg", "cog")

    def _of_documents(self) -> None:
        self._step("A board sends its minutes to twenty readers.")
        minutes = self._folder / "minutes.txt"
        minutes.write_text(synthetic.minutes(0, 14))
        readers = [f"reader-{number}" for number in range(1, 21)]
        copies = self.vault.mark(minutes, readers, out=self._folder / "minutes" / "{to}.pdf")
        self._show(copies[6].to_dict(), copies[6].summary)

        self._step("A simulated photo of one paragraph turns up.")
        with pages_of(Path(copies[6].output).read_bytes(), "minutes") as pages:
            paragraph = pages.picture(1, captures.DPI)[0][290:620, 240:2240]
        photo = captures.photo(paragraph, np.random.default_rng(1))
        Image.fromarray(photo).save(self._folder / "paragraph.png")
        self._verify(self._folder / "paragraph.png", "reader-7")

    def _train(self, name: str, seed: int) -> "Trained":
        small: dict[str, Any] = {"arch": "paper", "size": digits.SIDE, "epochs": 8}
        trained = self.vault.train(
            name, data=self._data, seed=seed, **small if self._built_in else {}
        )
        self._show(
            trained.to_dict(), f"{trained.output}: accuracy {trained.scores['accuracy']:.1%}"
        )
        return trained

    def _mark(self, lab: "Trained", to: list[str], scheme: str) -> list[Copy]:
        name = lab.output.split("/")[1]
        copies = self.vault.mark(
            lab.model,
            to,
            name=name,
            data=self._data,
            scheme=scheme,
            size=lab.spec.height,
            scale="unit",
        )
        for copy in copies:
            self._show(copy.to_dict(), copy.summary)
        return copies

    def _steal(self, copy: Copy, spec: InputSpec) -> Path:
        chosen = folders.pick(folders.ClassFolder.open(self._data).train, _THIEF_IMAGES)
        thief = attacks.Thief(spec, folders.load(chosen, spec.size))
        stolen = live.adapted(copy.model, "found")
        assert isinstance(stolen, Network)
        return self._export(thief.fine_tuned(stolen).native, "found.onnx", spec)

    def _export(self, network: Any, name: str, spec: InputSpec) -> Path:
        model = live.adapted(network, name)
        assert model
        model.save(self._folder / name, spec.blank)
        return self._folder / name

    def _verify(self, suspect: Path | str, expected: str | None, **options: Any) -> None:
        finding = self.vault.verify(suspect, **options)
        named = [match.recipient for match in finding.matches]
        self.as_expected &= named == ([expected] if expected else [])
        self._show(finding.to_dict(), finding.summary)

    def _show(self, record: Mapping[str, Any], text: str) -> None:
        self._audience.result(record, indent(text, "   "))

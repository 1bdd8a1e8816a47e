"""What the server's benchmarks share: a small marked model, a photo and a document."""

import shutil
import sys
from pathlib import Path

from harness import DATA, ROOT, fresh_vault

sys.path.insert(0, str(ROOT / "tests"))
import nets
import pdfs
import pictures
import programs
import uploads

__all__ = ["nets", "pdfs", "programs", "stocked", "uploads"]


def stocked(name):
    """A vault, and a folder with clinic.onnx, rival.onnx, photo.png and paragraph.png."""
    vault = fresh_vault(name)
    folder, data = Path(f"{vault.path}-files"), nets.digits()
    shutil.rmtree(folder, ignore_errors=True)
    source = nets.trained(nets.cnn, data)
    vault.mark(source, "clinic", name="digits", data=data, out=folder / "{to}.onnx")
    nets.export(source, folder / "rival.onnx")
    vault.mark(min((DATA / "photos").rglob("kodim*")), "acme", out=folder / "photo.png")
    (copy,) = vault.mark(DATA / "documents/text/en-alice.txt", "ann", out=folder / "ann.pdf")
    pictures.save(folder / "paragraph.png", pdfs.drawn(copy.output, 3)[300:420])
    return vault, folder

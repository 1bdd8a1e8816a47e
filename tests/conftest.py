import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_LOGGING_LEVEL="ERROR")
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "OWNMARK_HOME"):
    os.environ.pop(name, None)

import nets  # noqa: E402
import pdfs  # noqa: E402
import pictures  # noqa: E402
import programs  # noqa: E402

from ownmark import Vault  # noqa: E402
from ownmark.datasets.digits import write_digits  # noqa: E402
from ownmark.datasets.synthetic import minutes  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KEY = bytes(range(32)).hex()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OWNMARK_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No skip is allowed: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the real data is not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture(scope="session")
def digit_folder(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def new_vault(tmp_path_factory):
    """Makes empty vaults. They have one fixed key, so that each test draws the same labels."""
    blank = tmp_path_factory.mktemp("blank")
    assert Vault.open(blank).tracking_uri  # builds the store, which takes seconds

    def make(key=KEY):
        home = shutil.copytree(blank, tmp_path_factory.mktemp("vault"), dirs_exist_ok=True)
        (home / "key").write_text(key)
        return Vault.open(home)

    return make


@pytest.fixture
def vault(new_vault):
    return new_vault()


@dataclass(frozen=True)
class Lab:
    """A vault in which one source was marked for clinic-a and clinic-b."""

    vault: Vault
    source: object
    data: tuple
    a: object
    b: object


def _lab(vault, folder, name, source, data):
    a, b = vault.mark(
        source, ["clinic-a", "clinic-b"], name=name, data=data, out=folder / "{to}.onnx"
    )
    return Lab(vault, source, data, a, b)


def _for_each_file(build):
    """A fixture that is built once, and of whose vault each test file gets its own copy.

    Files go to whichever worker is free, so none may see what another has logged.
    """
    built = []

    @pytest.fixture(scope="module", name=build.__name__)
    def fixture(new_vault, tmp_path_factory):
        if not built:
            built.append(build(new_vault, tmp_path_factory))
        home = shutil.copytree(built[0].vault.path, tmp_path_factory.mktemp("own") / "vault")
        return replace(built[0], vault=Vault.open(home))

    return fixture


@_for_each_file
def lab(new_vault, tmp_path_factory):
    """Ten classes, and a network with BatchNorm."""
    data = nets.digits()
    source = nets.trained(nets.cnn, data)
    return _lab(new_vault(), tmp_path_factory.mktemp("dist"), "digits", source, data)


@_for_each_file
def binary_lab(new_vault, tmp_path_factory):
    data = nets.digits(classes=2)
    source = nets.trained(lambda: nets.cnn(2), data)
    return _lab(new_vault(), tmp_path_factory.mktemp("dist"), "parity", source, data)


@pytest.fixture
def spare(lab, tmp_path):
    """A copy of the lab's vault, to damage."""
    return Vault.open(shutil.copytree(lab.vault.path, tmp_path / "spare"))


@pytest.fixture
def nobody():
    """A loopback address that we hold, and where nothing listens."""
    with programs.held_port() as port:
        yield f"http://127.0.0.1:{port}"


@dataclass(frozen=True)
class Studio:
    """A vault in which one photo was marked for three clients."""

    vault: Vault
    source: Path
    copies: dict

    def pixels(self, recipient="acme"):
        return pictures.shown(self.copies[recipient].output)


@_for_each_file
def studio(new_vault, tmp_path_factory):
    vault, folder = new_vault(), tmp_path_factory.mktemp("proofs")
    source = pictures.save(folder / "proof.png", pictures.photo(3))
    copies = vault.mark(source, ["acme", "bolt", "cog"], out=folder / "{to}.png")
    return Studio(vault, source, {copy.recipient: copy for copy in copies})


@dataclass(frozen=True)
class Board:
    """A vault in which two pages of minutes were marked for eight readers, and a memo for one."""

    vault: Vault
    source: Path
    copies: dict

    def page(self, recipient="ann", number=0, dpi=120):
        return pdfs.drawn(self.copies[recipient].output, number, dpi)


@_for_each_file
def board(new_vault, tmp_path_factory):
    vault, folder = new_vault(), tmp_path_factory.mktemp("board")
    (folder / "memo.txt").write_text(minutes(2, 4))
    vault.mark(folder / "memo.txt", "zed", out=folder / "memo.pdf")
    source = pdfs.typeset(folder / "minutes.pdf", minutes(1, 14))
    readers = ["ann", "bob", "cy", "di", "ed", "flo", "gus", "hal"]
    copies = vault.mark(source, readers, out=folder / "{to}.pdf")
    return Board(vault, source, {copy.recipient: copy for copy in copies})


@pytest.fixture(scope="session")
def poppler():
    if not shutil.which("pdftoppm"):
        pytest.skip("poppler-utils is not installed")


@pytest.fixture(scope="module")
def served(lab, board, digit_folder, tmp_path_factory):
    """`ownmark serve`, on a vault that holds the lab's models and one copy of the minutes."""
    home = shutil.copytree(lab.vault.path, tmp_path_factory.mktemp("served") / "vault")
    Vault.open(home).mark(board.source, "ann", out=home.with_name("ann.pdf"))
    with programs.serving(home) as server:
        yield server

"""The evidence bundle: a zip, whose signed manifest gives the digest of every other member."""

import hashlib
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ownmark.errors import BundleError, cause
from ownmark.keys import Key, PublicKey
from ownmark.media.files import sha256_of
from ownmark.registry.records import Draw, Issue, Stamp

MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"
MAX_BYTES, MAX_MEMBERS = 8 << 30, 1000

_MAX_MANIFEST_BYTES = 4 << 20
_MAX_HELD_BYTES, _MAX_EXPANSION = 256 << 20, 20  # of a member that is read into memory whole
_MEMBER = re.compile(r"[\w-]+(\.[\w-]+)?(/[\w-]+(\.[\w-]+)?)*", re.ASCII)
_SIGNED_AS = b"ownmark evidence\n"


class Claim(BaseModel, frozen=True):
    """That the suspect derives from one copy."""

    copy_id: str = Field(pattern=r"^[0-9a-f]{16}$")
    log10_p: float

    def member(self, name: str) -> str:
        return f"copies/{self.copy_id}/{name}"


class Manifest(BaseModel, frozen=True):
    format: Literal[1] = 1
    owner: str = Field(pattern=r"^[0-9a-f]{64}$")  # the public key
    made: datetime
    alpha: float = Field(gt=0, lt=1)
    candidates: int = Field(ge=1)
    claims: list[Claim] = Field(min_length=1, max_length=100)
    finding: dict[str, Any]
    suspect: str | None = None  # its member. A model has a transcript instead
    original: str | None = None
    step: int = Field(1, ge=1, le=64)  # of the original
    members: dict[str, str] = {}


class Papers(BaseModel, frozen=True):
    """What the ledger has on one copy."""

    draw: Draw
    issue: Issue
    stamp: Stamp | None = None


@dataclass(frozen=True)
class Opened:
    folder: Path
    owner: PublicKey | None
    manifest: Manifest | None  # None where its signature fails
    faults: list[str]

    def path(self, member: str) -> Path:
        if not self.manifest or member not in self.manifest.members:
            raise BundleError(f"{member} is missing.")
        return self.folder / member


def write(path: Path, key: Key, manifest: Manifest, members: Mapping[str, bytes | Path]) -> None:
    digests = {
        name: sha256_of(each) if isinstance(each, Path) else hashlib.sha256(each).hexdigest()
        for name, each in members.items()
    }
    body = manifest.model_copy(update={"members": digests}).model_dump_json(indent=1).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, body)
        archive.writestr(SIGNATURE, key.sign(_SIGNED_AS + body))
        for name, each in members.items():
            if isinstance(each, Path):
                with each.open("rb") as source, archive.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
            else:
                archive.writestr(name, each)


@contextmanager
def opened(path: Path) -> Iterator[Opened]:
    """Unpacked into a scratch folder. `faults` names each member that is not as it was signed."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        present = _unpack(path, folder)
        if missing := [each for each in (MANIFEST, SIGNATURE) if each not in present]:
            yield Opened(folder, None, None, [f"{each} is missing." for each in missing])
            return
        body = (folder / MANIFEST).read_bytes()
        try:
            manifest = Manifest.model_validate_json(body)
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("format",):
                raise BundleError(f"{path} was made by a newer Ownmark. Upgrade.") from error
            yield Opened(folder, None, None, [f"{MANIFEST} was altered: it cannot be read."])
            return
        owner = PublicKey(bytes.fromhex(manifest.owner))
        if not owner.signed(_SIGNED_AS + body, (folder / SIGNATURE).read_bytes()):
            fault = f"{MANIFEST} or {SIGNATURE} was altered: the signature does not hold."
            yield Opened(folder, None, None, [fault])
            return
        faults = [
            f"{name} was added." for name in present - {MANIFEST, SIGNATURE, *manifest.members}
        ]
        for name, digest in manifest.members.items():
            if name not in present:
                faults.append(f"{name} is missing.")
            elif sha256_of(folder / name) != digest:
                faults.append(f"{name} was altered or swapped.")
        yield Opened(folder, owner, manifest, sorted(faults))


def _unpack(path: Path, folder: Path) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir()]
            _check(path, members)
            for member in members:
                try:
                    archive.extract(member, folder)
                except (zipfile.BadZipFile, zlib.error, EOFError):
                    (folder / member.filename).write_bytes(b"")  # so that it is named as altered
    except FileNotFoundError as error:
        raise BundleError(f"{path} does not exist.") from error
    except (OSError, zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise BundleError(f"{path} is damaged, or is not a bundle: {cause(error)}") from error
    return {each.filename for each in members}


def _check(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_MEMBERS or sum(each.file_size for each in members) > MAX_BYTES:
        raise BundleError(
            f"{path} is past the limit of {MAX_BYTES >> 30} GiB and {MAX_MEMBERS} members."
        )
    seen = set()
    for member in members:
        name = member.filename
        if not _MEMBER.fullmatch(name):
            raise BundleError(f"{path} has the member {name!r}, which could escape its folder.")
        if name.lower() in seen:  # one tool would show the first, and another check the last
            raise BundleError(f"{path} has the member {name} twice.")
        if name in (MANIFEST, SIGNATURE) and member.file_size > _MAX_MANIFEST_BYTES:
            raise BundleError(f"{name} in {path} is past the limit of 4 MiB.")
        # A suspect or an original is decoded from the disk, under the limits of its format.
        if name.endswith(".npy") or not re.fullmatch(r"(suspect|original)(\.\w+)?", name):
            check_expansion(f"{name} in {path}", member.file_size, member.compress_size)
        seen.add(name.lower())


def check_expansion(label: str, size: int, packed: int) -> None:
    if size > max(_MAX_HELD_BYTES, _MAX_EXPANSION * packed):
        raise BundleError(
            f"{label} is past the limit of {_MAX_HELD_BYTES >> 20} MiB, or {_MAX_EXPANSION} times "
            "its packed size."
        )

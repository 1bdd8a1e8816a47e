"""A vault's folder: its one key, and the store and ledger that go with it."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from ownmark import progress
from ownmark.errors import VaultError
from ownmark.keys import KEY_BYTES, Key
from ownmark.media.files import write_atomically
from ownmark.registry import folders, privacy

if TYPE_CHECKING:
    from ownmark.registry.ledger import Ledger
    from ownmark.registry.runs import Run, Runs
    from ownmark.registry.store import Store

KEY_FILE = "key"


class Home:
    def __init__(
        self, path: str | os.PathLike[str] | None, tracking_uri: str | None, run_id: str | None
    ) -> None:
        self.path = folders.vault_folder(path)
        if self.path.exists() and not self.path.is_dir():
            raise VaultError(f"{self.path} is a file, and a vault is a folder.")
        self._key_file = self.path / KEY_FILE
        self._tracking_uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        self._run_id = run_id
        self.in_batch: tuple[Run, int] | None = None  # its run, and this suspect's number
        self.kept: dict[str, Any] = {}  # what one job unsealed, for the next
        self._noted: set[str] = set()

    @cached_property
    def store(self) -> "Store":
        from ownmark.registry.store import Store

        return Store(self._tracking_uri, self.path)

    @cached_property
    def runs(self) -> "Runs":
        from ownmark.registry.runs import Runs

        return Runs(self.store, self._run_id)

    def logging_into(self, run_id: str) -> "Home":
        from ownmark.registry.runs import Runs

        other = copy.copy(self)
        other.runs = Runs(self.store, run_id)
        return other

    def within(self, run: "Run", number: int) -> "Home":
        other = copy.copy(self)
        other.in_batch = run, number
        return other

    @property
    def has_key(self) -> bool:
        try:
            return self._key_file.exists()
        except PermissionError as error:
            raise VaultError(
                f"The vault {self.path} is private to another user. "
                "Run this as that user, or set OWNMARK_HOME to a vault of your own."
            ) from error

    def environment(self) -> dict[str, str]:
        """For a child process to open this same vault."""
        return os.environ | {"OWNMARK_HOME": str(self.path), "MLFLOW_TRACKING_URI": self.store.uri}

    def beside(self, path: str) -> Path:
        """A path as the policy gives it."""
        return self.path / Path(path).expanduser()

    def evidence(self, run_id: str) -> Path:
        """Where the server keeps a finding's bundle."""
        return self.path / "evidence" / f"{run_id}.zip"

    def report(self, run_id: str) -> Path:
        """Where a report that shows a document is kept."""
        number = f"-{self.in_batch[1]}" if self.in_batch else ""
        return self.path / "reports" / f"{run_id}{number}.html"

    def key(self) -> Key:
        try:
            secret = bytes.fromhex(self._key_file.read_text("utf-8-sig"))
        except FileNotFoundError:
            raise VaultError(
                f"The vault at {self.path} has no key. The first `ownmark mark` makes one. If you "
                "have marked before, set OWNMARK_HOME to that vault or restore its key."
            ) from None
        except OSError as error:
            raise VaultError(f"{self._key_file} cannot be read: {error.strerror}.") from error
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise VaultError(f"{self._key_file} is damaged. Restore it from its backup.")
        return Key(secret)

    def make(self) -> None:
        """Make the vault's folder if there is none, and make it private."""
        try:
            self.path.mkdir(privacy.PRIVATE_FOLDER, parents=True, exist_ok=True)
        except OSError as error:
            raise VaultError(f"The vault {self.path} cannot be made: {error.strerror}.") from error
        if self.has_key:
            self._keep_private()
        else:
            privacy.make_private(self.path)

    def ledger(self, *, create: bool = False) -> "Ledger":
        """The ledger as it stands now. `create` makes it, and the key, on first use."""
        from ownmark.registry.ledger import Ledger
        from ownmark.registry.other_keys import other_keys_advice

        if create and not self.has_key:
            self._make_key()
        self._keep_private()
        owner = self.key().public
        ledger = Ledger(self.store, owner, self.path, create=create)
        if self._first_time("other keys") and (others := ledger.other_keys()):
            progress.note(other_keys_advice(others, self.path))
        return ledger

    def public_ledger(self) -> "Ledger":
        """To read, with the public key alone."""
        from ownmark.registry.ledger import Ledger

        if self.has_key and not folders.stated_owner(self.path):
            return self.ledger()
        self._keep_private()
        return Ledger(self.store, folders.owner_of(self.path), self.path)

    def _keep_private(self) -> None:
        """A folder with no key, such as the gate's, holds no secret and is left as it is."""
        if not self.has_key:
            return
        try:
            privacy.make_private(self.path)
        except VaultError as error:  # the key is there already, so refusing would protect nothing
            if self._first_time("privacy"):
                progress.note(str(error))

    def _first_time(self, topic: str) -> bool:
        first = topic not in self._noted
        self._noted.add(topic)
        return first

    def _make_key(self) -> None:
        from ownmark.registry.ledger import holds_a_ledger

        # Where a key was lost, a new one would only hide that.
        if any((self.path / name).exists() for name in (folders.MEMORY_FILE, folders.OWNER_FILE)):
            return
        self.make()
        try:
            with FileLock(self.path / "key.lock", mode=privacy.PRIVATE_FILE):
                if self.has_key or (self.store.embedded and holds_a_ledger(self.store)):
                    return
                text = f"{Key.generate().secret.hex()}\n".encode()
                write_atomically(self._key_file, text, replace=False, mode=privacy.PRIVATE_FILE)
        except OSError as error:
            raise VaultError(f"The vault {self.path} cannot be made: {error.strerror}.") from error
        progress.note(f"Made the key {self._key_file}. Back it up: no copy is traced without it.")

"""The tags that one key keeps on model versions. Keys that share a registry never share a tag."""

from functools import cached_property

from mlflow.entities.model_registry import ModelVersion

from ownmark.keys import PublicKey
from ownmark.registry import attestations
from ownmark.registry.attestations import Attestation
from ownmark.registry.other_keys import ledgers_on
from ownmark.registry.store import Store

_PLAIN = "ownmark."
_MAX_TAG_LENGTH = 5000  # in some databases


class VersionTags:
    """The key with the store's oldest ledger has `ownmark.NAME`, and others `ownmark.KEY.NAME`.

    They are for people to read. The gate believes none of them but the signed one.
    """

    def __init__(self, store: Store, owner: PublicKey) -> None:
        self._store, self._owner = store, owner

    def get(self, version: ModelVersion, name: str) -> str | None:
        value: str | None = version.tags.get(self._prefix(version) + name)
        return value

    def set(self, version: ModelVersion, **tags: str) -> None:
        prefix = self._prefix(version)
        with self._store.errors():
            for name, value in tags.items():
                self._store.client.set_model_version_tag(
                    version.name, version.version, prefix + name, value[:_MAX_TAG_LENGTH]
                )

    def _prefix(self, version: ModelVersion) -> str:
        """A key stays with the tags under which it has attested a version."""
        key, own = self._owner.fingerprint, attestations.prefix_of(self._owner)
        if f"{own}attestation" in version.tags:
            return own
        plain = version.tags.get(attestations.TAG, "")
        if Attestation.verified(plain, version, self._owner) or self._keys in ([], [key]):
            return _PLAIN
        return _PLAIN if self._keys[0] == key and not Attestation.claimed(plain, version) else own

    @cached_property
    def _keys(self) -> list[str]:
        """All that have a ledger on the store, the oldest first."""
        dated = ((each.creation_time, key) for key, each in ledgers_on(self._store))
        return [key for _, key in sorted(dated)]

"""Objects at s3:// URLs. fsspec finds the endpoint and the credentials as AWS's own tools do."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ownmark.errors import DataError, OutputError, OwnmarkError, cause, require
from ownmark.media.files import sha256_of

PREFIX = "s3://"
_DIGEST = "ownmark-sha256"


def is_object(location: object) -> bool:
    return isinstance(location, str) and location.startswith(PREFIX)


@contextmanager
def reaching(url: str, fault: type[OwnmarkError] = DataError) -> Iterator[Any]:
    """The file system, with its errors in our words."""
    require("s3fs", url)
    import fsspec
    from botocore.exceptions import BotoCoreError, ClientError

    verb = "written" if fault is OutputError else "read"
    if "?versionId=" in url:  # s3fs would drop it, and take the object that has the shorter name
        raise fault(f"{url} cannot be {verb}: versions of an object are not supported.")
    try:
        yield fsspec.filesystem("s3", use_listings_cache=False)
    except FileNotFoundError as error:
        raise fault(f"{url} cannot be {verb}: there is no such bucket or object.") from error
    except (OSError, BotoCoreError, ClientError, ValueError) as error:
        if isinstance(error, FileExistsError) or "PreconditionFailed" in str(error.__cause__):
            raise fault(f"{url} already exists. Use --force to replace it.") from error
        raise fault(f"{url} cannot be {verb}: {cause(error)}") from error


def digest_at(url: str) -> str | None:
    """As it was stated when we wrote it. Empty for somebody else's object, and None for none."""
    with reaching(url, OutputError) as store:
        try:
            return str(store.metadata(url, refresh=True).get(_DIGEST, ""))
        except FileNotFoundError:
            return None


def put(url: str, file: Path, *, replace: bool) -> None:
    """An object appears whole or not at all, and the server itself refuses to replace one."""
    with reaching(url, OutputError) as store:
        mode = "overwrite" if replace else "create"
        store.put_file(str(file), url, mode=mode, Metadata={_DIGEST: sha256_of(file)})

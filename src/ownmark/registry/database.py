"""What MLflow's client cannot do to its database: make it safely, migrate it and move it."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

from filelock import FileLock
from sqlalchemy import Engine, String, column, func, table

from ownmark.registry.privacy import PRIVATE_FILE

_SQLITE = "sqlite:///"
_LOCATION_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def sqlite_uri(database: Path) -> str:
    """Only what a URI would misread is quoted, so that other paths stay as people write them."""
    return _SQLITE + re.sub("[?#]|%(?=[0-9A-Fa-f]{2})", lambda sign: quote(sign[0]), str(database))


def sqlite_file(uri: str) -> Path | None:
    """The file that a SQLite URI names. One with options is left to SQLAlchemy."""
    if uri.startswith(_SQLITE) and "?" not in uri:
        return Path(unquote(uri.removeprefix(_SQLITE))).resolve()
    return None


def artifacts_beside(database: Path) -> str:
    return (database.parent / "artifacts").as_uri()


def prepare(database: Path, *, private: bool) -> None:
    """Make a SQLite database if there is none, and fail at once on a file that is none."""
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(database, private):
        if not database.exists():
            _create(database, private)
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if private and not tables:  # MLflow would fill it anew, and so hide the loss
        raise sqlite3.DatabaseError("file is not a database: it is empty")


def check(database: Path) -> None:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        (found,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if found != "ok":
        raise sqlite3.DatabaseError(f"database disk image is malformed: {found}")


def is_from_newer_mlflow(uri: str) -> bool:
    """Whether its tables are of a version that this MLflow's migrations do not know."""
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    version = utils._get_schema_version(engine := utils.create_sqlalchemy_engine(uri))
    engine.dispose()
    migrations = ScriptDirectory.from_config(utils._get_alembic_config(uri)).walk_revisions()
    return version not in (None, *(each.revision for each in migrations))


def upgrade(database: Path) -> None:
    """A newer MLflow refuses older tables. They are migrated aside, and the old file is kept."""
    from mlflow.store.db.utils import _upgrade_db, create_sqlalchemy_engine

    with _locked(database, True), TemporaryDirectory(dir=database.parent, prefix=".") as aside:
        fresh = Path(shutil.copy(database, aside))
        _upgrade_db(engine := create_sqlalchemy_engine(sqlite_uri(fresh)))
        engine.dispose()
        shutil.copy(database, f"{database}.before-upgrade")
        # Into the same file, which MLflow's pool of connections has open.
        with closing(sqlite3.connect(fresh)) as new, closing(sqlite3.connect(database)) as old:
            new.backup(old)


def move_locations(engine: Engine, before: str, after: str) -> None:
    """MLflow stores absolute paths. Point all that lie under one folder's URI at another's."""
    with engine.begin() as connection:
        for table_name, name in _LOCATION_COLUMNS:
            location = column(name, String)
            rows = table(table_name, location)
            moved = rows.update().where(location.startswith(f"{before}/", autoescape=True))
            connection.execute(
                moved.values({name: func.replace(location, f"{before}/", f"{after}/")})
            )


def _locked(database: Path, private: bool) -> FileLock:
    path = f"{database}.lock"
    return FileLock(path, mode=PRIVATE_FILE) if private else FileLock(path)


def _create(database: Path, private: bool) -> None:
    """Build the tables aside, so that a kill never leaves half a schema."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with TemporaryDirectory(dir=database.parent, prefix=".") as folder:
        fresh = Path(folder, database.name)
        SqlAlchemyStore(sqlite_uri(fresh), artifacts_beside(database)).engine.dispose()
        if private:
            fresh.chmod(PRIVATE_FILE)
        fresh.rename(database)

"""Errors. Each message names the input, the cause and the way out."""

import os
import traceback
from importlib.util import find_spec


class OwnmarkError(Exception):
    """Base of every error that Ownmark raises on purpose."""


class UsageError(OwnmarkError):
    """An argument is missing, out of range or at odds with another."""


class VaultError(OwnmarkError):
    """The vault has no key, or its key is damaged or belongs to another ledger."""


class StoreError(OwnmarkError):
    """MLflow cannot be reached, or refused a request."""


class MissingArtifactError(StoreError):
    """MLflow answered, and a run has no such file."""


class LedgerError(OwnmarkError):
    """The ledger is absent, empty, incomplete or altered."""


class DataError(OwnmarkError):
    """Images, documents or labels cannot be read, or do not suit the job."""


class PasswordError(DataError):
    """A PDF needs a password, or another one."""


class ModelError(OwnmarkError):
    """A model cannot be loaded, or does not behave as a classifier."""


class UnsafeModelError(ModelError):
    """Loading a model could run a stranger's code."""


class InputRejectedError(ModelError):
    """A model does not take input of the shape that it was given."""


class QueryError(OwnmarkError):
    """An endpoint cannot be reached, or gave no usable answer."""


class BudgetError(QueryError):
    """No more may be asked of an endpoint for now."""


class OutputError(OwnmarkError):
    """An output cannot be written, or would replace something."""


class RefusedError(OwnmarkError):
    """A copy was not handed over: it was untraceable, too costly or unsafe to issue."""


class StampError(OwnmarkError):
    """A timestamp cannot be had, or does not hold."""


class BundleError(OwnmarkError):
    """An evidence bundle cannot be made or opened."""


class PolicyError(OwnmarkError):
    """The policy file is mistyped, or forbids what was asked."""


class ClusterError(OwnmarkError):
    """Ray cannot be reached, or its nodes cannot run Ownmark."""


class MissingExtraError(OwnmarkError):
    """An optional dependency is not installed."""


FATAL = (VaultError, StoreError, LedgerError, ClusterError)
"""These end a batch. Any other is the fault of one file."""

EXTRAS = {"torch": "torch", "keras": "tensorflow", "tensorflow": "tensorflow"}
EXTRAS |= {"tf2onnx": "tensorflow", "skl2onnx": "sklearn", "transformers": "transformers"}
EXTRAS |= {"ray": "ray", "s3fs": "s3"}


def require(module: str, job: str) -> None:
    """Give the install command, instead of an import error from deep inside `job`."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{job} needs {module}. Install Ownmark with the extra [{EXTRAS[module]}]. In its "
            f"checkout: pip install --constraint constraints.txt '.[{EXTRAS[module]}]'"
        )


def cause(error: BaseException) -> str:
    """One line of a library's exception, to quote in a message of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def explain(error: Exception) -> str:
    """Any error, for a user."""
    if isinstance(error, OwnmarkError):
        return str(error)
    if isinstance(error, OSError):
        return cause(error)
    if os.environ.get("OWNMARK_DEBUG"):
        traceback.print_exception(error)
    return f"Unexpected {type(error).__name__}: {cause(error)} (OWNMARK_DEBUG=1 shows where)."
